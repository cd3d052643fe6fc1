#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    tolva::internals::kafka::scram(input);
});
