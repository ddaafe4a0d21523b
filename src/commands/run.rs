//! `calla run`: one answer, or a chat.

mod answer;
mod input;

use std::{
    hash::{BuildHasher, RandomState},
    io::{self, IsTerminal},
    num::NonZeroUsize,
};

use anyhow::{anyhow, ensure};
use calla_backend::Sampling;
use calla_chat::{Chat, Conversation, Message, Reader};
use calla_engine::Request;
use clap::builder::NonEmptyStringValueParser;
use rustyline::{DefaultEditor, error::ReadlineError};

use self::answer::{Answer, Ending};
use crate::{
    flags::{ModelFlags, SamplingFlags},
    load::{Loaded, Prepared, find_model},
    plan::Workload,
    terminal::{Interrupted, note, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// What to ask; piped text goes before it. With neither, starts a chat
    prompt: Vec<String>,
    /// Instructions that come before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// End an answer after this many tokens, reasoning included [default: the rest of the context]
    #[arg(long, short = 'n', value_name = "N")]
    max_tokens: Option<NonZeroUsize>,
    /// End an answer just before this text; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Answer at once, without reasoning first
    #[arg(long)]
    no_thinking: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let question = question(&args)?;
    let prepared = Prepared::open(&find_model(&args.model)?, &args.model, Workload::Conversation)?;
    // A chat has no question yet, so a stand-in tries the template and the flags.
    let mut conversation = args.conversation();
    conversation.messages.push(Message::User(question.clone().unwrap_or_else(|| "Hello".into())));
    let (request, reader) = args.request(&prepared.chat, &prepared.sampling, &conversation, prepared.context())?;
    prepared.check(&request)?;

    let loaded = prepared.load()?;
    if question.is_none() {
        return chat(&args, &loaded);
    }
    let answer = Answer::stream(&loaded.engine, request, reader)?;
    ensure!(answer.ending != Ending::Interrupted, Interrupted);
    Ok(())
}

/// The piped text and the prompt, or `None` for a chat.
fn question(args: &Args) -> anyhow::Result<Option<String>> {
    let interactive = io::stdin().is_terminal();
    if interactive && args.prompt.is_empty() {
        return Ok(None);
    }
    let piped = if interactive { String::new() } else { input::read_pipe()? };
    let parts: Vec<_> = [piped, args.prompt.join(" ")].into_iter().filter(|part| !part.trim().is_empty()).collect();
    ensure!(
        !parts.is_empty(),
        "the prompt is empty\nGive one as an argument or through a pipe, or use a terminal to chat."
    );
    Ok(Some(parts.join("\n\n")))
}

fn chat(args: &Args, loaded: &Loaded) -> anyhow::Result<()> {
    note!("Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves.");
    let mut editor = DefaultEditor::new()?;
    let mut conversation = args.conversation();
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        match line.trim() {
            "" => {}
            "/exit" => return Ok(()),
            "/clear" => conversation = args.conversation(),
            _ => take_turn(args, loaded, &mut conversation, line)?,
        }
    }
}

/// Adds a question and its answer to the conversation, or neither if there is no answer.
fn take_turn(args: &Args, loaded: &Loaded, conversation: &mut Conversation, question: String) -> anyhow::Result<()> {
    conversation.messages.push(Message::User(question));
    let reply = match args.request(&loaded.chat, &loaded.sampling, conversation, loaded.engine.context()) {
        Ok((request, reader)) => Answer::stream(&loaded.engine, request, reader)?.into_message(),
        Err(error) => {
            note!("error: {}\nOr start afresh with /clear.", printable(&error.to_string()));
            None
        }
    };
    match reply {
        Some(message) => conversation.messages.push(message),
        None => drop(conversation.messages.pop()),
    }
    Ok(())
}

impl Args {
    fn conversation(&self) -> Conversation {
        Conversation {
            messages: self.system.iter().cloned().map(Message::System).collect(),
            thinking: self.no_thinking.then_some(false),
            ..Conversation::default()
        }
    }

    fn request(
        &self,
        chat: &Chat,
        advised: &Sampling,
        conversation: &Conversation,
        context: usize,
    ) -> anyhow::Result<(Request, Reader)> {
        let prompt = chat.render(conversation, context - 1).map_err(|error| match error {
            calla_chat::Error::TooLong { tokens, .. } => anyhow!(
                "the prompt has {tokens} tokens, but the context holds {context}, the answer included\n\
                 Shorten it, or raise `--max-seq` if the model and the memory allow."
            ),
            error => error.into(),
        })?;
        let reader = chat.reader(conversation, &prompt, &self.stop);
        let sampling = self.sampling.apply(Sampling { seed: RandomState::new().hash_one(0), ..advised.clone() });
        let request = Request {
            stop_tokens: chat.end_tokens().to_vec(),
            branch_points: prompt.branches,
            ..Request::new(prompt.tokens, sampling, self.max_tokens.map_or(usize::MAX, NonZeroUsize::get))
        };
        Ok((request, reader))
    }
}
