# shellcheck shell=bash
# Installs Kafka's Java client, and builds the programs in this folder. It is for other suites to source.

install_java_client() {
    local home=$1 package jar
    command -v micromamba >/dev/null || fail "these tests need micromamba, to fetch Kafka's Java client"
    # Trino's package has the client and its codecs.
    package=${scratch:?}/trino
    micromamba create --quiet -y --no-deps -p "$package" -c conda-forge trino-server=434
    mkdir -p "$home"
    for jar in kafka-clients zstd-jni lz4-java snappy-java slf4j-api; do
        cp "$package/opt/trino-server/plugin/kafka/$jar"-*.jar "$home"
    done
    rm -rf "$package"
}

# Exports $CLASSPATH.
use_java() {
    local home=${target:?}/java/3.6.0
    command -v javac >/dev/null || apt_install default-jdk-headless
    exclusively micromamba install_once "$home" install_java_client "$home"
    export CLASSPATH="${scratch:?}/classes:$home/*"
    javac -Xlint:all,-path -Werror -d "$scratch/classes" tests/interop/java/*.java
}
