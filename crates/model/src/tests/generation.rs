//! Stop tokens and sampling defaults.

use serde_json::json;

use super::*;
use crate::Generation;

const END_OF_TEXT: u32 = 256;
const END_OF_TURN: u32 = 258;

/// Of a Qwen checkpoint whose `text_config` names only the end of text, with `file` replaced by `json`.
fn generation(file: &str, json: Value) -> Result<Generation, LoadError> {
    let folder = written(&Fixture::new(&qwen()));
    fs::remove_file(folder.path().join("tokenizer_config.json")).unwrap();
    match file {
        "config.json" => edit_json(&folder.path().join(file), |config| config["eos_token_id"] = json),
        _ => fs::write(folder.path().join(file), json.to_string()).unwrap(),
    }
    Ok(open(folder.path())?.generation)
}

#[test]
fn the_end_of_a_turn_stops_a_reply_wherever_it_is_named() {
    for (file, json) in [
        ("generation_config.json", json!({"eos_token_id": [END_OF_TURN, END_OF_TEXT]})),
        ("generation_config.json", json!({"eos_token_id": END_OF_TURN})),
        ("config.json", json!([END_OF_TURN, -1, 1_000_000])),
        ("tokenizer_config.json", json!({"eos_token": "<|im_end|>"})),
        ("tokenizer_config.json", json!({"eos_token": {"content": "<|im_end|>", "special": true}})),
    ] {
        let mut stops = generation(file, json).unwrap().stop_tokens;
        stops.sort();
        assert_eq!(stops, [END_OF_TEXT, END_OF_TURN], "{file}");
    }
}

#[test]
fn sampling_defaults_come_from_the_generation_config() {
    let read = |json| generation("generation_config.json", json);
    let nothing = Generation { stop_tokens: vec![END_OF_TEXT], ..Generation::default() };
    assert_eq!(
        read(json!({"do_sample": true, "temperature": 1, "top_k": 20, "top_p": 0.95, "min_p": null})).unwrap(),
        Generation { temperature: Some(1.0), top_k: Some(20), top_p: Some(0.95), ..nothing.clone() }
    );
    assert_eq!(read(json!({"top_k": -1})).unwrap(), nothing);
    assert_eq!(read(json!({"do_sample": false, "temperature": 0.7})).unwrap().temperature, Some(0.0));
    assert!(matches!(read(json!({"top_p": 95})), Err(LoadError::BadSetting { key, .. }) if key == "top_p"));
}
