//! The gate, through its public API. Secrets are put together at run time, so that no scanner finds one here.

mod documents;
mod exit;
mod ledger;
mod model;
mod patterns;
mod pdf;
mod restoring;

use calla_gate::{Cleared, Gate, Ledger, Policy, Recipient, Session, Tokens, Unreadable, Verdict};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const CARD: &str = "4111 1111 1111 1111";

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// `length` letters and digits that look drawn at random.
fn noise(length: usize) -> String {
    "q7Zx2Lm9Rv4Tb8Kw1Ny6Hd3Jp5Fs0Gc".chars().cycle().take(length).collect()
}

fn extract(bytes: &[u8]) -> Result<String, Unreadable> {
    calla_gate::extract(bytes).map(String::from)
}

fn gate() -> Gate {
    Gate::new(&["Project Falcon".into(), "Zoë".into()]).unwrap()
}

/// Each finding as `kind text`.
fn found(text: &str) -> Vec<String> {
    let part = |start, end| text.chars().take(end).skip(start).collect::<String>();
    let findings = gate().scan(text, None).unwrap();
    findings.iter().map(|finding| format!("{} {}", finding.kind, part(finding.start, finding.end))).collect()
}

fn chat(text: &str) -> Value {
    json!({"model": "big", "messages": [{"role": "user", "content": text}]})
}

fn cleared(verdict: Verdict) -> Cleared {
    let Verdict::Cleared(cleared) = verdict else { panic!("the request was not cleared") };
    cleared
}

fn masked(body: &Value, session: &mut Session) -> Cleared {
    cleared(gate().check(body, Policy::Mask, session, None).unwrap())
}

fn recipient() -> Recipient {
    Recipient { url: "https://cloud.test/v1/messages".into(), model: "big".into() }
}

/// What would be sent.
fn sent(cleared: &Cleared) -> String {
    let folder = tempfile::tempdir().unwrap();
    let recorded = Ledger::new(folder.path()).record(cleared, &recipient(), Tokens::default()).unwrap();
    String::from_utf8(recorded.bytes().into()).unwrap()
}
