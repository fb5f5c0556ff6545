//! What users type: specs, flags and configs.

use super::driver::fuzz_text;
use refract::internals::compat;
use refract::internals::ggml::TensorType;
use refract::internals::spec::{self, Variant};

#[test]
fn specs_and_flags() {
    let sound = [
        r#"ctk=q8_0,ram=7.5GiB,ub=64,experts=ternary:25%,ts="1,1",env.A=b"#,
        "-t 2 -ngl 99 -ot 'a=CPU'",
        "8K",
    ];
    fuzz_text("spec", &sound.join("|"), |text| {
        let parts: Vec<&str> = text.split('|').collect();
        let [variant, flags, tokens] = parts[..] else {
            return false;
        };
        let variant = variant.parse::<Variant>();
        if let Ok(variant) = &variant {
            let read_back: Variant = variant.to_string().parse().unwrap();
            assert_eq!(&read_back, variant);
        }
        let flags = flags.parse::<compat::ExtraFlags>();
        let tokens = spec::quantity::tokens(tokens);
        variant.is_ok() && flags.is_ok() && tokens.is_ok()
    });

    fuzz_text("target", "7.5GiB|4.5|q4_k", |text| {
        let parts: Vec<&str> = text.split('|').collect();
        let [size, bits, tensor_type] = parts[..] else {
            return false;
        };
        let size = spec::quantity::size(size);
        let bits = spec::quantity::non_negative(bits);
        let tensor_type = TensorType::for_weights(tensor_type);
        size.is_ok() && bits.is_ok() && tensor_type.is_ok()
    });

    let of_server = "url=http://h:1/v1/chat/completions,served-model=a,concurrency=2";
    fuzz_text("url", of_server, |text| text.parse::<Variant>().is_ok());
}

#[test]
fn config() {
    let sound = include_str!("../../../configs/sweep.toml");
    fuzz_text("config", sound, |text| spec::config::parse(text).is_ok());
}
