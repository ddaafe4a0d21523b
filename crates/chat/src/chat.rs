//! One checkpoint's tokenizer and template.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use calla_backend::Token;

use crate::files::{damaged, end_tokens, inline_template, read_json, read_optional};
use crate::grammar::Compiler;
use crate::prompt::Renderer;
use crate::reader::{Parser, THINK_END};
use crate::template::Template;
use crate::{Constraint, Conversation, Error, Prompt, Reader, Result, Tokenizer, ToolChoice};

/// Everything about a model but its weights.
pub struct Chat {
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) end_tokens: Arc<[Token]>,
    /// A base model has none.
    renderer: Option<Renderer>,
    /// Its trie of all tokens is slow to build, and most users never need it.
    compiler: OnceLock<Result<Arc<Compiler>>>,
}

impl Chat {
    /// Reads a checkpoint folder. Only `tokenizer.json` must be there.
    pub fn load(folder: &Path) -> Result<Self> {
        let tokenizer = Arc::new(Tokenizer::load(&folder.join("tokenizer.json"))?);
        let (settings_path, template_path) = (folder.join("tokenizer_config.json"), folder.join("chat_template.jinja"));
        let settings = read_json(&settings_path)?;
        let template = match read_optional(&template_path)?.filter(|source| !source.trim().is_empty()) {
            Some(source) => Some(Template::new(&source).map_err(|problem| damaged(&template_path, problem))?),
            None => inline_template(&settings)
                .map(Template::new)
                .transpose()
                .map_err(|problem| damaged(&settings_path, problem))?,
        };
        Ok(Self {
            end_tokens: end_tokens(folder, &settings, &tokenizer)?.into(),
            renderer: template.map(|template| Renderer::new(template, tokenizer.clone(), &settings)),
            compiler: OnceLock::new(),
            tokenizer,
        })
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The tokens that end a reply.
    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// The source of the chat template.
    pub fn template(&self) -> Option<&str> {
        self.renderer.as_ref().map(Renderer::source)
    }

    /// Whether conversations may have tools.
    pub fn supports_tools(&self) -> bool {
        self.renderer.as_ref().is_some_and(Renderer::supports_tools)
    }

    /// Whether the model can reason before it answers.
    pub fn supports_thinking(&self) -> bool {
        self.template().is_some_and(|source| source.contains(THINK_END))
    }

    /// The prompt for `conversation`, if it has at most `limit` tokens. Only the template yields control tokens.
    pub fn render(&self, conversation: &Conversation, limit: usize) -> Result<Prompt> {
        self.renderer.as_ref().ok_or(Error::NoTemplate)?.render(conversation, limit)
    }

    /// A reader for the reply to `prompt`. The `stop` strings end its content.
    pub fn reader(&self, conversation: &Conversation, prompt: &Prompt, stop: &[String]) -> Reader {
        let single_call = conversation.single_call || matches!(conversation.tool_choice, ToolChoice::Named(_));
        Reader::new(self, Some(Parser::new(conversation, prompt)), stop, single_call)
    }

    /// A reader for a raw completion, all of which is content.
    pub fn raw_reader(&self, stop: &[String]) -> Reader {
        Reader::new(self, None, stop, false)
    }

    /// What the reply to `prompt`, of at most `max_tokens`, must obey, if anything. Compiling takes up to 2 s.
    pub fn constraint(
        &self,
        conversation: &Conversation,
        prompt: &Prompt,
        max_tokens: usize,
    ) -> Result<Option<Constraint>> {
        Constraint::new(self, conversation, prompt, max_tokens)
    }

    pub(crate) fn compiler(&self) -> Result<Arc<Compiler>> {
        self.compiler.get_or_init(|| Compiler::new(self.tokenizer.clone(), &self.end_tokens).map(Arc::new)).clone()
    }
}
