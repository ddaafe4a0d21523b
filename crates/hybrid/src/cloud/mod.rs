//! One step of the cloud model: through the gate, into the ledger, out, and back with its placeholders restored.

mod anthropic;
mod http;
mod openai;
mod reader;
mod reply;
mod sse;
#[cfg(test)]
mod tests;
mod transcript;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use calla_chat::{Conversation, Event as Piece, Format, Message, ToolCall};
use calla_gate::{Aptitude, Cleared, Gate, Ledger, LocalModel, PLACEHOLDER_ADVICE, Policy, Recipient, Verdict};
use serde_json::Value;

use self::http::{Exchange, POLL};
use self::reader::Reader;
use self::reply::Decoder;
pub use self::transcript::outgoing;
use crate::chats::Memory;
use crate::endpoint::Endpoint;
use crate::gates::{Basis, Gates};
use crate::marks::Marks;
use crate::turn::{Reply, Work};
use crate::{Api, Decision, Error, Event, Fault, Question, Result, SettingsView, Side, Task, lock};

const ATTEMPTS: u32 = 3;
/// It doubles with each attempt.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A longer `Retry-After` is the user's to wait for.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Cloud<'a> {
    pub endpoint: Endpoint,
    pub settings: &'a SettingsView,
    pub gates: &'a Gates,
    pub memory: Arc<Mutex<Memory>>,
    pub ledger: Ledger,
    pub home: &'a Path,
}

impl Cloud<'_> {
    /// The cloud's reply, whose text the user has seen, or `None` if the turn must go on locally.
    pub fn ask(&self, work: &mut Work, conversation: &Conversation, title: &str) -> Result<Option<Reply>> {
        let Some(cleared) = self.clear(work, &self.body(work, conversation))? else { return Ok(None) };
        work.user.tell(Event::Step { by: Side::Cloud, model: self.endpoint.model.clone(), title: title.into() });
        let mut attempt = 1;
        loop {
            let mut reply = Reply::default();
            let fault = match self.send(work, &cleared, conversation.format != Format::Text, &mut reply) {
                Err(Error::Cloud { fault, .. }) => fault,
                outcome => return outcome.map(|()| Some(reply)),
            };
            let wait = match fault {
                Fault::Status { wait: Some(wait), .. } => wait,
                _ => FIRST_WAIT * (1 << (attempt - 1)),
            };
            // What the user has seen cannot be taken back, and a second reply would not continue it.
            let is_unseen = reply.content.is_empty() && reply.reasoning.is_empty();
            let is_retried = fault.is_passing() && is_unseen && attempt < ATTEMPTS && wait <= LONGEST_WAIT;
            let error = self.failed(fault);
            if !is_retried {
                return Err(error);
            }
            let message = error.to_string().lines().next().unwrap_or_default().into();
            work.user.tell(Event::Retry { message, seconds: wait.as_secs_f64() });
            pause(work, wait)?;
            attempt += 1;
        }
    }

    fn body(&self, work: &Work, conversation: &Conversation) -> Value {
        let advice = (self.settings.on_sensitive != Policy::Local).then(|| Message::System(PLACEHOLDER_ADVICE.into()));
        let messages = transcript::strict(advice.into_iter().chain(conversation.messages.iter().cloned()).collect());
        match self.endpoint.api {
            Api::OpenAi => openai::body(&self.endpoint, conversation, &messages, &work.turn.tuning),
            Api::Anthropic => anthropic::body(&self.endpoint, conversation, &messages, &work.turn.tuning),
        }
    }

    fn clear(&self, work: &mut Work, body: &Value) -> Result<Option<Cleared>> {
        let (address, SettingsView { on_sensitive, model_pass, terms, .. }) = (&self.endpoint.address, self.settings);
        let reader = model_pass.then(|| work.local.describe()).transpose().map_err(|error| match error {
            Error::Local(cause) => Error::Unchecked(cause.to_string()),
            error => error,
        })?;
        if *model_pass {
            work.local_step("Checking what would leave".into())?;
        }
        let (key, reader) = (self.endpoint.secret().map(Into::into), reader.map(|model| model.name));
        let gate = self.gates.get(Basis { terms: terms.clone(), key, reader: reader.clone() })?;
        let stays = reader.map(|name| self.try_reader(work, &gate, &name)).transpose()? == Some(false);
        if work.turn.shares_findings {
            work.watched.extend(Marks::read(self.home)?.recall(body));
        }
        let reader = Reader { model: work.local, spent: Default::default() };
        let model = (*model_pass && !stays).then_some(&reader as &dyn LocalModel);
        let verdict = {
            let mut memory = lock(&self.memory);
            let session = memory.session(address);
            session.watch(work.watched.clone().into_iter().collect());
            let verdict = gate.check(body, *on_sensitive, session, model);
            session.watch(Vec::new());
            session.known().for_each(|(value, kind)| work.expected.add(value, kind));
            // Before the send, since the reply restores them.
            if work.turn.shares_findings {
                Marks::keep(self.home, session)?;
            }
            verdict
        };
        // The gate puts these in the ledger itself.
        work.local_tokens += reader.spent.get();
        work.check_stop()?;
        let review = match verdict? {
            // The patterns ran even so, since the local reply may repeat what they found.
            _ if stays => return Ok(None),
            Verdict::Cleared(cleared) => return Ok(Some(cleared)),
            Verdict::Local(found) => {
                let text = format!("Sensitive content was found ({found}), so the local model answers.");
                work.user.tell(Event::Notice { text });
                return Ok(None);
            }
            Verdict::Ask(review) if !work.user.can_answer() => return Err(Error::Withheld(review.summary().clone())),
            Verdict::Ask(review) => review,
        };
        let decision =
            work.user.ask(&Question::Send { to: &address.host(), model: &self.endpoint.model, review: &review });
        work.check_stop()?;
        match decision {
            Decision::Send => Ok(Some(review.approve(lock(&self.memory).session(address)))),
            Decision::Mask => Ok(Some(review.mask(lock(&self.memory).session(address)))),
            Decision::Local => Ok(None),
            Decision::Deny | Decision::Write => Err(Error::Denied),
        }
    }

    /// Whether anything may leave. A model that flags anything only makes the gate stricter, so the user is just told.
    fn try_reader(&self, work: &mut Work, gate: &Gate, name: &str) -> Result<bool> {
        let reader = Reader { model: work.local, spent: Default::default() };
        let aptitude = gate.try_model(&reader);
        work.local_tokens += reader.spent.get();
        work.unrecorded += reader.spent.get();
        work.check_stop()?;
        let aptitude = aptitude?;
        let Some(fault) = aptitude.fault() else { return Ok(true) };
        if aptitude == Aptitude::Blind {
            if self.settings.on_sensitive != Policy::Local {
                return Err(Error::Unchecked(format!("{name} {fault}")));
            }
            work.user
                .tell(Event::Notice { text: format!("{name} {fault}. So nothing leaves, and it answers itself.") });
            return Ok(false);
        }
        if !std::mem::replace(&mut work.knows_of_reader, true) {
            let text =
                format!("{name} {fault}. Its findings still count. Use a larger model, or turn the model pass off.");
            work.user.tell(Event::Notice { text });
        }
        Ok(true)
    }

    /// One attempt, and one entry in the ledger.
    fn send(&self, work: &mut Work, cleared: &Cleared, is_json: bool, reply: &mut Reply) -> Result<()> {
        work.check_stop()?;
        let Endpoint { address, model, api, .. } = &self.endpoint;
        let to = Recipient { url: address.route(*api), model: model.clone() };
        let recorded = self.ledger.record(cleared, &to, std::mem::take(&mut work.unrecorded))?;
        work.user.tell(Event::Sent {
            to: address.host(),
            bytes: recorded.bytes().len(),
            masked: cleared.masked().clone(),
        });

        let (exchange, mut decoder) = (Exchange::start(&self.endpoint, &recorded), Decoder::new(*api));
        let outcome = self.receive(work, &exchange, &mut decoder, cleared, is_json, reply);
        reply.tokens = decoder.tokens();
        work.cloud_tokens += reply.tokens;
        let word = match &outcome {
            Ok(()) => "ok".into(),
            Err(Error::Cloud { fault, .. }) => fault.outcome(),
            Err(_) => "stopped".into(),
        };
        // What left is on record, and the reply is paid for.
        if let Err(error) = recorded.settle(&word, reply.tokens) {
            work.user.tell(Event::Notice { text: format!("The ledger lacks this request's outcome: {error}") });
        }
        outcome
    }

    fn receive(
        &self,
        work: &mut Work,
        exchange: &Exchange,
        decoder: &mut Decoder,
        cleared: &Cleared,
        is_json: bool,
        reply: &mut Reply,
    ) -> Result<()> {
        let mut reasoning = cleared.restorer();
        let mut content = if is_json { cleared.json_restorer() } else { cleared.restorer() };
        while !decoder.is_done() {
            work.check_stop()?;
            let Some(data) = exchange.poll() else { continue };
            let pieces = data.and_then(|data| if let Some(data) = data { decoder.push(&data) } else { decoder.end() });
            for piece in pieces.map_err(|fault| self.failed(fault))? {
                let piece = match piece {
                    Piece::Reasoning(text) => Piece::Reasoning(reasoning.push(&text)),
                    Piece::Content(text) => {
                        work.hear(reply, Task::Reply, Piece::Reasoning(reasoning.finish()));
                        Piece::Content(content.push(&text))
                    }
                    Piece::Call(ToolCall { id, name, arguments }) => {
                        let mut restorer = cleared.restorer();
                        let name = restorer.push(&name) + &restorer.finish();
                        Piece::Call(ToolCall { id, name, arguments: cleared.restore_json(&arguments) })
                    }
                    Piece::Finish(_) => {
                        work.hear(reply, Task::Reply, Piece::Reasoning(reasoning.finish()));
                        work.hear(reply, Task::Reply, Piece::Content(content.finish()));
                        piece
                    }
                };
                work.hear(reply, Task::Reply, piece);
            }
        }
        Ok(())
    }

    fn failed(&self, fault: Fault) -> Error {
        Error::Cloud { host: self.endpoint.address.host(), fault }
    }
}

fn pause(work: &Work, wait: Duration) -> Result<()> {
    let end = Instant::now() + wait;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        work.check_stop()?;
        std::thread::sleep(left.min(POLL));
    }
    Ok(())
}
