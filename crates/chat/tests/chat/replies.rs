//! Reasoning, content and stop strings.

use calla_chat::testing::END;
use calla_chat::{Event, Finish};

use crate::support::*;

fn stopped(stop: &str) -> Event {
    Event::Finish(Finish::StopString(stop.into()))
}

#[test]
fn a_reply_starts_inside_the_think_tag_that_the_prompt_opened() {
    assert_eq!(reply(&agent(true), " Plan.\n</think>\n\nDone.\n"), [reasoning("Plan."), content("Done."), STOP]);
    assert_eq!(reply(&agent(true), "\n</think>\n\nDone."), [content("Done."), STOP]);
    assert_eq!(cut_reply(&agent(true), "Plan </thi"), [reasoning("Plan </thi"), LENGTH]);
}

#[test]
fn later_think_tags_are_plain_text() {
    let text = "Write <think> and </think>.";
    assert_eq!(reply(&agent(true), &format!("R</think>{text}")), [reasoning("R"), content(text), STOP]);
    assert_eq!(reply(&agent(false), text), [content(text), STOP]);
}

#[test]
fn reasoning_tokens_are_counted_up_to_the_closing_tag() {
    let mut reader = reader(&CHAT, &agent(true), &[]);
    for token in CHAT.tokenizer().encode("abc</think>de<|im_end|>", NO_LIMIT).unwrap() {
        reader.push(token);
    }
    assert_eq!(reader.reasoning_tokens(), 4);
}

#[test]
fn text_is_sent_as_soon_as_it_can_be_nothing_else() {
    let mut reader = reader(&CHAT, &agent(false), &["END"]);
    let sent: Vec<_> = bytes("a<tx Eé").into_iter().map(|token| reader.push(token)).collect();
    let expected = ["a", "", "", "<tx", "", " ", "", "Eé"];
    assert_eq!(sent, expected.map(|text| Vec::from_iter((!text.is_empty()).then(|| content(text)))));
}

#[test]
fn a_broken_character_is_replaced_and_an_unfinished_one_dropped() {
    assert_eq!(read(CHAT.raw_reader(&[]), [0xe4, 97, 0xff, 0xf0, 0x9f]), [content("\u{fffd}a\u{fffd}"), LENGTH]);
}

#[test]
fn a_stop_string_does_not_end_the_reasoning() {
    let events = reply_until(&agent(true), "No END yet</think>Now END it", &["END"]);
    assert_eq!(events, [reasoning("No END yet"), content("Now "), stopped("END")]);
}

#[test]
fn a_stop_string_does_not_match_in_a_call_or_across_one() {
    let text = format!("E{}ND", call_text("read", &[("path", "END")]));
    let expected = [content("E"), call("read", serde_json::json!({"path": "END"})), content("\n\nND"), TOOL_CALLS];
    assert_eq!(reply_until(&agent(false), &text, &["END", "E\n\nN"]), expected);
}

#[test]
fn the_start_of_a_stop_string_is_given_up_at_the_end() {
    assert_eq!(read(CHAT.raw_reader(&["END".into(), String::new()]), bytes("the EN")), [content("the EN"), LENGTH]);
}

#[test]
fn a_raw_completion_is_neither_parsed_nor_trimmed() {
    let text = " a</think>\n<tool_call>";
    let tokens = CHAT.tokenizer().encode(&format!("{text}\n\nrest"), NO_LIMIT).unwrap();
    assert_eq!(read(CHAT.raw_reader(&["\n\n".into()]), tokens), [content(text), stopped("\n\n")]);
}

#[test]
fn special_tokens_are_dropped_from_text_but_not_from_a_calls_values() {
    let text = format!("a<|im_start|>b{}", call_text("write", &[("text", "<|im_start|>")]));
    let tokens = CHAT.tokenizer().encode(&text, NO_LIMIT).unwrap().into_iter().chain([END]);
    let expected = [content("ab"), call("write", serde_json::json!({"text": "<|im_start|>"})), TOOL_CALLS];
    assert_eq!(read(reader(&CHAT, &agent(false), &[]), tokens), expected);
}

#[test]
fn nothing_follows_the_finish() {
    assert_eq!(read(CHAT.raw_reader(&[]), [97, END, 98, END]), [content("a"), STOP]);
}
