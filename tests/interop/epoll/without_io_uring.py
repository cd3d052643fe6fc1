"""Runs a command under a seccomp filter that forbids io_uring, as Docker's default profile does."""

import errno
import os
import sys

import pyseccomp

profile = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for call in ("io_uring_setup", "io_uring_enter", "io_uring_register"):
    profile.add_rule(pyseccomp.ERRNO(errno.EPERM), call)
# Only root may load a filter and still gain privileges, as installing packages needs to.
profile.set_attr(pyseccomp.Attr.CTL_NNP, os.geteuid() != 0)
profile.load()
os.execvp(sys.argv[1], sys.argv[1:])
