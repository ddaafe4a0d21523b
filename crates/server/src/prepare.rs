//! From a request to the engine's jobs. All of it blocks, and all of it happens before a reply's first byte.

use calla_backend::Token;
use calla_chat::{Conversation, Reader};

use crate::error::{ApiError, Result};
use crate::limits::{DEFAULT_OUTPUT_TOKENS, PROMPT_SCORES};
use crate::models::Loaded;
use crate::request::{Input, RawPrompt, Request};

/// One prompt, ready to queue.
pub struct Job {
    pub request: calla_engine::Request,
    pub reader: Reader,
    /// The text that the reply starts with.
    pub echo: Option<String>,
}

pub fn prepare(request: Request, model: &Loaded, thinking: Option<bool>) -> Result<Vec<Job>> {
    let Request { input, mut tuning, max_tokens, top_logprobs, .. } = request;
    let Loaded { engine, chat, sampling } = model;
    let (sampling, stops) = (tuning.sampling(sampling)?, tuning.take_stops()?);
    let repeatable = tuning.seed().is_some();
    let max_tokens = max_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS);
    let longest = engine.context() - max_tokens.min(1);
    let room = |prompt: &[Token]| max_tokens.min(engine.context() - prompt.len());
    let plain = |prompt: Vec<Token>| {
        let max_tokens = room(&prompt);
        let request = calla_engine::Request::new(prompt, sampling.clone(), max_tokens);
        calla_engine::Request { stop_tokens: chat.end_tokens().into(), top_logprobs, repeatable, ..request }
    };
    match input {
        Input::Chat(mut conversation) => {
            conversation.thinking_budget = conversation.thinking_budget.or(tuning.thinking_token_budget);
            default_thinking(&mut conversation, thinking);
            let prompt = chat.render(&conversation, longest)?;
            let reader = chat.reader(&conversation, &prompt, &stops);
            let constraint = chat.constraint(&conversation, &prompt, room(&prompt.tokens))?;
            let mut request = plain(prompt.tokens);
            request.branch_points = prompt.branches;
            request.constraint = constraint.map(|constraint| Box::new(constraint) as _);
            Ok(vec![Job { request, reader, echo: None }])
        }
        Input::Raw { prompts, echo } => {
            let score_prompt = echo && top_logprobs.is_some();
            let mut scores = 0;
            let job = |prompt| {
                let (tokens, text) = match prompt {
                    RawPrompt::Text(text) => (chat.tokenizer().encode(&text, longest)?, Some(text)),
                    RawPrompt::Tokens(ids) if ids.len() > longest => {
                        return Err(ApiError::overflow(ids.len(), longest));
                    }
                    RawPrompt::Tokens(ids) => (ids, None),
                };
                scores += top_logprobs.filter(|_| echo).map_or(0, |top| tokens.len() * (top + 1));
                if scores > PROMPT_SCORES {
                    return Err(too_many_scores());
                }
                // Scores come with offsets into the tokens' own text, which may start with a BOS.
                let echo =
                    echo.then(|| text.filter(|_| !score_prompt).unwrap_or_else(|| chat.tokenizer().decode(&tokens)));
                // The same prompt again can then resume just before its end.
                let branch_points = (tokens.len() > 1).then(|| tokens.len() - 1).into_iter().collect();
                let request = calla_engine::Request { score_prompt, branch_points, ..plain(tokens) };
                Ok(Job { request, reader: chat.raw_reader(&stops), echo })
            };
            prompts.into_iter().map(job).collect()
        }
    }
}

fn too_many_scores() -> ApiError {
    let advice = "lower it, or send fewer prompts at once";
    ApiError::invalid("logprobs", format_args!("asks for more than {PROMPT_SCORES} scores of prompt tokens; {advice}"))
}

/// Applies the server's default unless the request has its own switch.
fn default_thinking(conversation: &mut Conversation, default: Option<bool>) {
    if conversation.variables.get("enable_thinking").is_none_or(|switch| switch.is_null()) {
        conversation.thinking = conversation.thinking.or(default);
    }
}
