//! The gate's settings, and the check of one text.

use std::path::Path;
use std::{fs, io};

use crate::find::{self, Folded, Span, Terms};
use crate::model::{LocalModel, Verdicts};
use crate::{Error, Finding, Kind, extract};

/// The name of the list of terms in calla's own folder.
pub const TERMS_FILE: &str = "terms.txt";
/// A shorter key is a stand-in, such as `none`, for a server that wants no key.
const SHORTEST_API_KEY: usize = 8;

/// The check. It remembers what the model has read, so that a growing history is read once.
pub struct Gate {
    terms: Terms,
    pub(crate) api_key: Option<String>,
    pub(crate) verdicts: Verdicts,
}

impl Gate {
    /// A gate that also finds `terms`, as whole words, whatever their case and accents.
    pub fn new(terms: &[String]) -> Result<Self, Error> {
        let terms = Terms::new(terms.iter().map(|term| (term.as_str(), Kind::Term)))?;
        Ok(Self { terms, api_key: None, verdicts: Verdicts::default() })
    }

    /// Masks the cloud's own key even in an approved request, and keeps it out of the ledger.
    #[must_use]
    pub fn withholding(self, api_key: &str) -> Self {
        let api_key = api_key.trim();
        Self { api_key: (api_key.len() >= SHORTEST_API_KEY).then(|| api_key.into()), ..self }
    }

    /// The findings in `text`, in order. None overlaps another.
    pub fn scan(&self, text: &str, model: Option<&dyn LocalModel>) -> Result<Vec<Finding>, Error> {
        let mut spans = self.find(text)?;
        if let Some(model) = model {
            let (quotes, _) = self.verdicts.read(&[text], model)?;
            spans.extend(quotes.terms()?.find_in(text)?);
            find::merge(&mut spans);
        }
        let (mut byte, mut characters, is_ascii) = (0, 0, text.is_ascii());
        let mut count_to = |offset: usize| {
            characters += if is_ascii { offset - byte } else { text[byte..offset].chars().count() };
            byte = offset;
            characters
        };
        Ok(spans
            .into_iter()
            .map(|span| Finding { kind: span.kind, start: count_to(span.start), end: count_to(span.end) })
            .collect())
    }

    /// The values that the patterns and the listed terms find in `text`.
    pub fn values<'a>(&self, text: &'a str) -> Result<Vec<(&'a str, Kind)>, Error> {
        Ok(self.find(text)?.iter().map(|span| (&text[span.start..span.end], span.kind)).collect())
    }

    /// What the patterns and the listed terms find, in bytes of `text`.
    pub(crate) fn find(&self, text: &str) -> Result<Vec<Span>, Error> {
        let folded = Folded::plain(text)?;
        let mut spans = find::patterns(text, &folded);
        spans.extend(self.terms.find(&folded)?);
        find::merge(&mut spans);
        Ok(spans)
    }
}

/// The terms in a text file, one on each line, less blank lines and `#` comments. A missing file has none.
pub fn read_terms(path: &Path) -> Result<Vec<String>, Error> {
    let unusable = |cause: String| Error::Terms { path: path.into(), cause };
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        result => result.map_err(|error| unusable(error.to_string()))?,
    };
    let text = extract(&bytes).map_err(|error| unusable(error.to_string()))?;
    let lines = text.split(['\n', '\r']).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect())
}
