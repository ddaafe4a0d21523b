//! Whole turns against a cloud on loopback, which records what it gets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use calla_chat::{Conversation, Event as Piece, Message, ToolCall};
use calla_gate::{Answer, LocalModel, Policy, Tokens};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::*;

const PASSWORD: &str = "Xk9mq2vLp7";
const LABELLED: &str = "DB_PASSWORD=Xk9mq2vLp7";
const BARE: &str = "Log in with Xk9mq2vLp7";

/// A cloud that gives `script`'s messages and then "Done.", a granted folder, and the user.
struct Rig {
    home: TempDir,
    folder: TempDir,
    url: String,
    received: Arc<Mutex<Vec<String>>>,
    told: Mutex<Vec<Private>>,
}

impl Rig {
    fn new(script: Vec<Value>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, received) = (format!("http://{}/v1", listener.local_addr().unwrap()), Arc::new(Mutex::default()));
        let (bodies, mut script): (Arc<Mutex<Vec<String>>>, _) = (received.clone(), script.into_iter());
        thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head = stream.by_ref().lines().map(|line| line.unwrap().to_lowercase());
                let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                lock(&bodies).push(String::from_utf8(body).unwrap());
                let event = json!({"choices": [{"delta": script.next().unwrap_or(json!({"content": "Done."}))}]});
                let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\ndata: {event}\n\ndata: [DONE]\n\n");
                stream.get_mut().write_all(reply.as_bytes()).unwrap();
            }
        });
        Self { home: TempDir::new().unwrap(), folder: TempDir::new().unwrap(), url, received, told: Mutex::default() }
    }

    fn start(&self) -> Hybrid {
        self.granting(vec![self.folder.path().into()])
    }

    fn granting(&self, folders: Vec<PathBuf>) -> Hybrid {
        let (url, model) = (Some(self.url.parse().unwrap()), Some("scripted".into()));
        let (on_sensitive, model_pass) = (Some(Policy::Mask), Some(false));
        let fixed = Fixed { url, model, on_sensitive, model_pass, folders, ..Fixed::default() };
        Hybrid::new(self.home.path().into(), fixed).unwrap()
    }

    fn last(&self) -> String {
        lock(&self.received).last().unwrap().clone()
    }

    #[track_caller]
    fn assert_masked(&self) {
        assert!(self.last().contains("Log in with [PASSWORD_1]"), "{}", self.last());
        assert!(lock(&self.received).iter().all(|body| !body.contains(PASSWORD)));
    }
}

impl User for Rig {
    fn tell(&self, event: Event) {
        if let Event::Private(private) = event {
            lock(&self.told).push(private);
        }
    }

    fn can_answer(&self) -> bool {
        false
    }

    fn ask(&self, _: &Question<'_>) -> Decision {
        unreachable!("there is nobody to ask")
    }

    fn has_left(&self) -> bool {
        false
    }
}

/// Makes its call if it has one, and then gives the password away a letter at a time.
struct Blurting(Option<(&'static str, Value)>);

impl LocalModel for Blurting {
    fn answer(&self, _: &calla_gate::Question) -> std::result::Result<Answer, String> {
        unreachable!("there is no model pass")
    }
}

impl Local for Blurting {
    fn describe(&self) -> Result<Abilities> {
        Ok(Abilities { name: "blurting".into(), tools: self.0.is_some(), context: 2000 })
    }

    fn generate(&self, conversation: &Conversation, _: Task, pieces: &mut dyn FnMut(Piece)) -> Result<Tokens> {
        match (&self.0, conversation.messages.last()) {
            (Some((name, arguments)), Some(Message::User(_))) => {
                pieces(Piece::Call(ToolCall { id: None, name: (*name).into(), arguments: arguments.to_string() }));
            }
            _ => BARE.chars().for_each(|letter| pieces(Piece::Content(letter.into()))),
        }
        Ok(Tokens::default())
    }
}

/// The user and the assistant speak in turn.
fn turn(mode: Mode, texts: &[&str]) -> Turn {
    let speakers = [Message::User, |text: String| Message::assistant(text)];
    let messages = texts.iter().zip(speakers.iter().cycle()).map(|(text, said)| said((*text).into())).collect();
    Turn { mode, conversation: Conversation { messages, ..Conversation::default() }, ..Turn::default() }
}

fn asking(files: &[&str]) -> Vec<Value> {
    let arguments = json!({"question": "How does Zebedee log in?", "files": files}).to_string();
    vec![json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "ask_local", "arguments": arguments}}]})]
}

#[test]
fn a_value_stays_masked_when_a_history_is_compacted_or_the_server_restarts() {
    let rig = Rig::new(Vec::new());
    let (hybrid, local) = (rig.start(), Blurting(None));
    let shared = |text| Turn { shares_findings: true, ..turn(Mode::Cloud, &[text]) };
    hybrid.take(&shared(LABELLED), "before", &local, &rig).unwrap();
    hybrid.take(&shared(BARE), "after", &local, &rig).unwrap();
    rig.assert_masked();

    rig.start().take(&shared(BARE), "restarted", &local, &rig).unwrap();
    rig.assert_masked();

    hybrid.take(&turn(Mode::Cloud, &[BARE]), "apart", &local, &rig).unwrap();
    assert!(rig.last().contains(BARE), "nothing else gives the value away");
}

/// Quotes as a name what its function picks from a text.
struct Judge(fn(&str) -> Option<&str>);

impl LocalModel for Judge {
    fn answer(&self, question: &calla_gate::Question) -> std::result::Result<Answer, String> {
        let names = Vec::from_iter(self.0(question.text));
        let text = json!({"names": names, "addresses": [], "health": [], "money": [], "legal": []}).to_string();
        Ok(Answer { text, complete: true, tokens: Tokens::default() })
    }
}

impl Local for Judge {
    fn describe(&self) -> Result<Abilities> {
        Ok(Abilities { name: "judge".into(), tools: false, context: 2000 })
    }

    fn generate(&self, _: &Conversation, _: Task, pieces: &mut dyn FnMut(Piece)) -> Result<Tokens> {
        pieces(Piece::Content("Asked.".into()));
        Ok(Tokens { input: 0, output: 7 })
    }
}

#[test]
fn nothing_leaves_on_the_word_of_a_model_that_fails_its_trial() {
    let sound = Judge(|text| text.contains("Marta").then_some("Marta"));
    let (blind, indiscriminate) = (Judge(|_| None), Judge(|text| text.split(' ').next()));
    for (judge, policy, refusal) in [
        (&sound, Policy::Mask, None),
        (&blind, Policy::Ask, Some("judge cannot find private details")),
        (&blind, Policy::Mask, Some("judge cannot find private details")),
        (&indiscriminate, Policy::Mask, None),
        (&indiscriminate, Policy::Ask, Some("name (1)")),
    ] {
        let rig = Rig::new(Vec::new());
        let (url, model) = (Some(rig.url.parse().unwrap()), Some("scripted".into()));
        let fixed = Fixed { url, model, on_sensitive: Some(policy), ..Fixed::default() };
        let outcome = Hybrid::new(rig.home.path().into(), fixed).unwrap().take(
            &turn(Mode::Cloud, &["Ask Marta"]),
            "",
            judge,
            &rig,
        );
        match refusal {
            Some(refusal) => {
                let error = outcome.err().unwrap().to_string();
                assert!(error.contains(refusal) && lock(&rig.received).is_empty(), "{error}");
            }
            None => assert!(rig.last().contains("[NAME_1]")),
        }
    }
}

#[test]
fn under_the_policy_local_a_model_that_fails_its_trial_answers_itself() {
    for mode in [Mode::Cloud, Mode::Hybrid] {
        let rig = Rig::new(Vec::new());
        let (url, model) = (Some(rig.url.parse().unwrap()), Some("scripted".into()));
        let fixed = Fixed { url, model, on_sensitive: Some(Policy::Local), ..Fixed::default() };
        let hybrid = Hybrid::new(rig.home.path().into(), fixed).unwrap();
        for text in ["Ask Marta", LABELLED] {
            let first = Turn { shares_findings: true, ..turn(mode, &[text]) };
            let outcome = hybrid.take(&first, "", &Judge(|_| None), &rig).unwrap();
            assert_eq!(outcome.reply.output, 7, "the local model gives the reply");
        }
        assert!(lock(&rig.received).is_empty());

        let compacted = Turn { shares_findings: true, ..turn(Mode::Cloud, &[BARE]) };
        rig.start().take(&compacted, "", &Blurting(None), &rig).unwrap();
        rig.assert_masked();
    }
}

#[test]
fn a_value_in_a_reply_stays_masked_after_a_restart() {
    let restored = (turn(Mode::Cloud, &[&format!("{LABELLED}\nann@posteo.de")]), "Log in with [PASSWORD_1]");
    let read_locally = (Turn { reads_folders: true, ..turn(Mode::Local, &["Which password?"]) }, "Done.");
    for (first, reply) in [restored, read_locally] {
        let rig = Rig::new(vec![json!({"content": reply})]);
        fs::write(rig.folder.path().join("db.txt"), LABELLED).unwrap();
        let (hybrid, local) = (rig.start(), Blurting(None));
        hybrid.take(&first, "a", &local, &rig).unwrap();
        let private = lock(&rig.told).clone();
        assert_eq!(private.iter().map(|private| &private.value).collect::<Vec<_>>(), [PASSWORD]);

        let next = turn(Mode::Cloud, &["How?", BARE, "Thanks"]);
        hybrid.take(&next, "a", &local, &rig).unwrap();
        rig.assert_masked();
        rig.start().take(&Turn { private, ..next }, "a", &local, &rig).unwrap();
        rig.assert_masked();
    }
}

#[test]
fn a_value_from_a_file_is_masked_however_the_local_model_came_by_it() {
    // The header is in none of the passages, pages and hits that hold the value.
    let table = format!("user,password\n{}zebedee,{PASSWORD}\n", "ann,Qw7rt5zUi3\n".repeat(400));
    let ways = [
        (None, &["users.csv"][..]),
        (None, &[]),
        (Some(("read_file", json!({"path": "users.csv", "offset": 5900}))), &[]),
        (Some(("search_files", json!({"text": "zebedee"}))), &[]),
    ];
    for (call, named) in ways {
        let rig = Rig::new(asking(named));
        fs::write(rig.folder.path().join("users.csv"), &table).unwrap();
        rig.start().take(&turn(Mode::Hybrid, &["Help"]), "", &Blurting(call), &rig).unwrap();
        rig.assert_masked();
    }
}

#[test]
fn a_value_from_an_attachment_is_masked_in_answers_and_in_earlier_local_replies() {
    for (script, texts) in [(asking(&[]), &["Help"][..]), (Vec::new(), &["How?", BARE, "Thanks"])] {
        let rig = Rig::new(script);
        let attachments = vec![Attachment { message: 0, name: "db.txt".into(), bytes: LABELLED.into() }];
        rig.start().take(&Turn { attachments, ..turn(Mode::Hybrid, texts) }, "", &Blurting(None), &rig).unwrap();
        rig.assert_masked();
    }
}

#[test]
fn a_listed_term_with_combining_marks_is_masked_in_the_names_of_files_and_folders() {
    for (term, written) in [("José García", "Jose\u{301} Garci\u{301}a"), ("सुनील कुमार", "सुनील कुमार")]
    {
        let rig = Rig::new(asking(&[&format!("no {written}.txt")]));
        let folders = [written, "other"].map(|name| rig.folder.path().join(name));
        folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(rig.home.path().join(calla_gate::TERMS_FILE), term).unwrap();
        let hybrid = rig.granting(folders.into());
        // In `hybrid`: the folder, the attachment, the cloud's call, and the refusal that answers it.
        for (mode, places) in [(Mode::Hybrid, 4), (Mode::Cloud, 1)] {
            let attachments = vec![Attachment { message: 0, name: format!("{written}.txt"), bytes: "Hi".into() }];
            hybrid.take(&Turn { attachments, ..turn(mode, &["Help"]) }, "", &Blurting(None), &rig).unwrap();
            assert_eq!(rig.last().matches("[TERM_1]").count(), places, "{}", rig.last());
        }
    }
}
