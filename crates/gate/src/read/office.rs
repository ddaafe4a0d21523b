//! What DOCX and XLSX share: a zip archive of XML parts.

use std::io::{Cursor, Read};

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;
use zip::result::ZipError;

use super::{Budget, Unreadable, damaged, docx, plain, xlsx};

const MAX_PARTS: usize = 10_000;

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    /// In the order of their numbers: `sheet2` comes before `sheet10`.
    names: Vec<String>,
    pub budget: &'a mut Budget,
}

/// One step through XML. An empty element both opens and closes.
pub enum Step<'a> {
    Open(&'a str, &'a BytesStart<'a>),
    Close(&'a str),
    Text(&'a str),
}

pub fn text(bytes: &[u8], budget: &mut Budget) -> Result<String, Unreadable> {
    let archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    if archive.len() > MAX_PARTS || archive.decompressed_size().is_some_and(|size| size > budget.0 as u128) {
        return Err(Unreadable::Expands);
    }
    let mut names: Vec<String> =
        archive.file_names().map(|name| name.map(String::from)).collect::<Result<_, _>>().map_err(damaged)?;
    names.sort_by(|left, right| (left.len(), left).cmp(&(right.len(), right)));
    let mut package = Package { archive, names, budget };
    let has = |part: &str| package.names.iter().any(|name| name.contains(part) && !name.ends_with('/'));
    let has_pictures = has("/media/");
    let text = match () {
        () if has("/embeddings/") => return Err(Unreadable::Embedded),
        () if has("word/document") => docx::text(&mut package)?,
        () if has("xl/workbook.xml") => xlsx::text(&mut package)?,
        () => return Err(Unreadable::Unknown),
    };
    if has_pictures && text.trim().is_empty() { Err(Unreadable::Pictures("it".into())) } else { Ok(text) }
}

impl Package<'_> {
    /// The XML parts whose names start with one of `prefixes`, in their order.
    pub fn parts(&self, prefixes: &[&str]) -> Vec<String> {
        let named = |prefix| self.names.iter().filter(move |name| name.starts_with(prefix) && name.ends_with(".xml"));
        prefixes.iter().flat_map(named).cloned().collect()
    }

    /// Calls `visit` for each step through the part `name`. Names of elements come without their prefixes.
    pub fn walk(
        &mut self,
        name: &str,
        mut visit: impl FnMut(Step, &mut Budget) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        let xml = self.read(name)?;
        let mut reader = Reader::from_str(&xml);
        reader.config_mut().expand_empty_elements = true;
        let mut depth = 0usize;
        loop {
            match reader.read_event().map_err(damaged)? {
                Event::Start(element) => {
                    depth += 1;
                    visit(Step::Open(element.local_name().as_ref(), &element), self.budget)?;
                }
                Event::End(element) => {
                    depth = depth.saturating_sub(1);
                    visit(Step::Close(element.local_name().as_ref()), self.budget)?;
                }
                Event::Text(text) => visit(Step::Text(&text), self.budget)?,
                Event::CData(text) => visit(Step::Text(&text), self.budget)?,
                Event::GeneralRef(name) => {
                    visit(
                        Step::Text(&quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(damaged)?),
                        self.budget,
                    )?;
                }
                Event::Eof if depth > 0 => return Err(damaged(format!("{name} is cut short"))),
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    fn read(&mut self, name: &str) -> Result<String, Unreadable> {
        let part = self.archive.by_name(name).map_err(|error| match error {
            ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) => Unreadable::Locked,
            error => damaged(format!("{name}: {error}")),
        })?;
        // The sizes in an archive's directory may be false.
        let mut bytes = Vec::new();
        part.take(self.budget.0 as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?;
        self.budget.spend(bytes.len())?;
        plain::text(&bytes).map(String::from).map_err(|_| damaged(format!("{name} is not text")))
    }
}

/// The value of the attribute `name`, whatever its prefix.
pub fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    let found = element
        .attributes()
        .with_checks(false)
        .flatten()
        .find(|attribute| attribute.key.local_name().as_ref() == name)?;
    found.normalized_value(XmlVersion::Explicit1_0).ok().map(String::from)
}
