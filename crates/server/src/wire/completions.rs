//! OpenAI Completions: raw prompts, and their scores.

use axum::response::Response;
use calla_backend::Token;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::openai::{self, Envelope, StreamOptions};
use crate::arrival::Arrival;
use crate::error::{ApiError, Result};
use crate::generation::finish_reason;
use crate::json::parse;
use crate::limits::PROMPTS;
use crate::reply::{Ending, Event, Piece, Reply, Score};
use crate::request::{Input, RawPrompt, Request};
use crate::stream::{Out, Writer};

const OBJECT: &str = "text_completion";

#[derive(Deserialize, JsonSchema)]
pub struct CompletionRequest {
    model: Option<String>,
    prompt: Prompt,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    /// 0 only scores the prompt.
    max_tokens: Option<usize>,
    /// Starts the reply with the prompt.
    echo: Option<bool>,
    /// Scores each token, and this many of the likeliest in its place.
    #[schemars(range(max = 20))]
    logprobs: Option<usize>,
    /// Names tokens like `token_id:123`.
    return_tokens_as_token_ids: Option<bool>,
    #[schemars(range(min = 1, max = 1))]
    n: Option<u64>,
    #[schemars(skip)]
    best_of: Option<u64>,
    #[schemars(skip)]
    suffix: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Prompt {
    Text(String),
    Tokens(Vec<Token>),
    Texts(Vec<String>),
    TokenLists(Vec<Vec<Token>>),
}

pub async fn handle(mut arrival: Arrival) -> Result<Response> {
    let (request, options, as_ids) = arrival.translate(translate).await?;
    let scored = request.top_logprobs.is_some();
    let writer = |model| {
        let envelope = Envelope::new("cmpl-", OBJECT, model, options);
        CompletionWriter { envelope, scored, as_ids, scores: Vec::new(), index: 0, offset: 0 }
    };
    arrival.answer(request, writer).await
}

fn translate(bytes: &mut [u8]) -> Result<(Request, Option<StreamOptions>, bool)> {
    let body: CompletionRequest = parse(bytes)?;
    openai::one_choice("n", body.n)?;
    openai::one_choice("best_of", body.best_of)?;
    if body.suffix.is_some_and(|suffix| !suffix.is_empty()) {
        return Err(ApiError::invalid(
            "suffix",
            "is not supported; write the model's own fill-in markers in the prompt",
        ));
    }
    let prompts = match body.prompt {
        Prompt::Text(text) => vec![RawPrompt::Text(text)],
        Prompt::Tokens(tokens) => vec![RawPrompt::Tokens(tokens)],
        Prompt::Texts(texts) => texts.into_iter().map(RawPrompt::Text).collect(),
        Prompt::TokenLists(lists) => lists.into_iter().map(RawPrompt::Tokens).collect(),
    };
    if prompts.len() > PROMPTS {
        return Err(ApiError::invalid("prompt", format_args!("may hold at most {PROMPTS} prompts")));
    }
    let request = Request {
        model: body.model,
        input: Input::Raw { prompts, echo: body.echo == Some(true) },
        tuning: parse(bytes)?,
        max_tokens: body.max_tokens,
        top_logprobs: openai::top_logprobs("logprobs", body.logprobs)?,
        stream: body.stream == Some(true),
    };
    Ok((request, body.stream_options, body.return_tokens_as_token_ids == Some(true)))
}

struct CompletionWriter {
    envelope: Envelope,
    scored: bool,
    as_ids: bool,
    /// Those not yet sent.
    scores: Vec<Score>,
    /// Which prompt is being answered.
    index: usize,
    /// The characters in its tokens so far.
    offset: usize,
}

impl CompletionWriter {
    /// A choice with `text` and the waiting scores. An `ending` moves on to the next prompt.
    fn choice(&mut self, text: &str, ending: Option<&Ending>) -> Value {
        let finish_reason = ending.map(|ending| finish_reason(&ending.finish));
        let mut choice = json!({"index": self.index, "text": text, "finish_reason": finish_reason});
        choice["logprobs"] = self.scored.then(|| self.logprobs()).into();
        if let Some(ending) = ending {
            self.envelope.usage += ending.usage;
            (self.index, self.offset) = (self.index + 1, 0);
        }
        choice
    }

    fn logprobs(&mut self) -> Value {
        let mut columns = ["tokens", "token_logprobs", "top_logprobs", "text_offset"].map(|name| (name, Vec::new()));
        for Score { own, top } in self.scores.drain(..) {
            // As with OpenAI, the token itself is listed even if it is not among the likeliest.
            let listed = top.iter().chain([&own]).map(|token| (token.name(self.as_ids), token.logprob));
            let listed = own.logprob.map(|_| listed.collect::<Value>());
            let row = [own.name(self.as_ids).into(), own.logprob.into(), listed.into(), self.offset.into()];
            columns.iter_mut().zip::<[Value; 4]>(row).for_each(|((_, column), cell)| column.push(cell));
            self.offset += own.bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        }
        columns.into_iter().collect()
    }
}

impl Writer for CompletionWriter {
    fn open(&mut self, _prompt_tokens: usize, out: &mut Out) {
        Envelope::heartbeat(out);
    }

    fn event(&mut self, event: Event, out: &mut Out) {
        let choice = match event {
            Event::Score(score) => return self.scores.push(score),
            Event::Piece(Piece::Content(text)) => self.choice(&text, None),
            Event::Piece(Piece::Reasoning(_) | Piece::Call(_)) => unreachable!("raw replies are not parsed"),
            Event::End(ending) => self.choice("", Some(&ending)),
        };
        self.envelope.chunk(choice, out);
    }

    fn heartbeat(&mut self, out: &mut Out) {
        Envelope::heartbeat(out);
    }

    fn fail(&mut self, error: &ApiError, out: &mut Out) {
        Envelope::fail(error, out);
    }

    fn close(&mut self, out: &mut Out) {
        self.envelope.close(out);
    }

    fn whole(mut self, replies: Vec<Reply>) -> impl Serialize {
        let choices = replies.into_iter().map(|reply| {
            let (_, text, _) = reply.parts();
            self.scores = reply.scores;
            self.choice(&text, Some(&reply.ending))
        });
        let choices = choices.collect();
        self.envelope.whole(OBJECT, choices)
    }
}
