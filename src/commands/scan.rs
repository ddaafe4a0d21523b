//! `calla scan`: the gate's check, on files.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{anyhow, ensure};
use calla_gate::{
    Aptitude, Finding, Gate, Kind, LocalModel, MAX_FILE_BYTES, TERMS_FILE, Unreadable, extract, read_terms,
};
use calla_server::Inspector;
use calla_store::Store;

use crate::{
    flags::ModelFlags,
    load::{Prepared, find_model},
    plan::Workload,
    terminal::{note, printable},
};

/// The exit status when something was not checked, as 1 says that something was found.
const UNCHECKED: u8 = 2;
/// The characters of a finding that a line shows.
const SHOWN: usize = 60;

#[derive(clap::Args)]
#[command(mut_arg("model", |flag| flag.help("A model to read the files too, for names, addresses and private matters")))]
pub struct Args {
    /// Text, CSV, PDF, DOCX or XLSX; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print a list of {"file", "kind", "start", "end"}, counted in characters of the text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn run(args: &Args) -> ExitCode {
    scan(args).unwrap_or_else(|error| {
        note!("error: {}", printable(&format!("{error:#}")));
        ExitCode::from(UNCHECKED)
    })
}

fn scan(args: &Args) -> anyhow::Result<ExitCode> {
    let gate = Gate::new(&read_terms(&Store::from_environment()?.home().join(TERMS_FILE))?)?;
    let load = |_| Prepared::open(&find_model(&args.model)?, &args.model, Workload::Conversation)?.load();
    let loaded = args.model.model.as_ref().map(load).transpose()?;
    let inspector =
        loaded.as_ref().map(|loaded| Inspector { engine: &loaded.engine, chat: &loaded.chat, cancelled: &|| false });

    if let Some(inspector) = &inspector {
        let aptitude = gate.try_model(inspector)?;
        if let Some(fault) = aptitude.fault() {
            ensure!(aptitude != Aptitude::Blind, "this model {fault}\nUse a larger one, or leave out `--model`.");
            note!("This model {fault}. Expect wrong findings, or use a larger one.");
        }
    }

    let mut report =
        Report { out: BufWriter::with_capacity(1 << 16, io::stdout().lock()), json: args.json, findings: 0 };
    let mut all_checked = true;
    for path in &args.files {
        let name = path.to_string_lossy();
        let model = inspector.as_ref().map(|model| model as &dyn LocalModel);
        let check = |bytes: Vec<u8>| {
            let text = extract(&bytes)?;
            Ok(report.file(&name, &text, &gate.scan(&text, model)?))
        };
        match read(path).and_then(check) {
            Ok(written) => unless_closed(written)?,
            Err(error) => {
                all_checked = false;
                note!("error: {}", printable(&format!("cannot check {name}: {error}")));
            }
        }
    }
    unless_closed(report.finish())?;
    if report.findings == 0 && all_checked && !args.json {
        note!(
            "Nothing found{}.",
            if loaded.is_some() { "" } else { ". Names, addresses and private matters need `--model`" }
        );
    }
    Ok(ExitCode::from(if all_checked { u8::from(report.findings > 0) } else { UNCHECKED }))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path == Path::new("-") {
        io::stdin().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    } else {
        ensure!(!path.is_dir(), "it is a folder\nName the files in it.");
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_FILE_BYTES, Unreadable::TooLarge);
        bytes.reserve(size as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// The exit status must stay true when the reader of the output has left.
fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(anyhow!(error)) })
}

struct Report<W> {
    out: W,
    json: bool,
    findings: usize,
}

impl<W: Write> Report<W> {
    fn file(&mut self, file: &str, text: &str, findings: &[Finding]) -> io::Result<()> {
        let earlier = self.findings;
        self.findings += findings.len();
        if !self.json {
            return self.lines(&printable(file), text, findings);
        }
        // A table may have a finding in every few bytes, so what does not change is written out once.
        let (file, mut leads) = (serde_json::to_string(file)?, vec![None; 1 << u8::BITS]);
        for (index, &Finding { kind, start, end }) in findings.iter().enumerate() {
            let lead = leads[kind as usize]
                .get_or_insert_with(|| format!("\n  {{\"file\":{file},\"kind\":\"{kind}\",\"start\":"));
            self.out.write_all(if earlier + index == 0 { b"[" } else { b"," })?;
            self.out.write_all(lead.as_bytes())?;
            serde_json::to_writer(&mut self.out, &start)?;
            self.out.write_all(b",\"end\":")?;
            serde_json::to_writer(&mut self.out, &end)?;
            self.out.write_all(b"}")?;
        }
        Ok(())
    }

    /// One line for each finding, as editors read them. A secret is not printed, since output ends up in logs.
    fn lines(&mut self, file: &str, text: &str, findings: &[Finding]) -> io::Result<()> {
        let (mut letters, mut passed, mut line, mut line_start) = (text.chars(), 0, 1, 0);
        for &Finding { kind, start, end } in findings {
            while passed < start {
                let letter = letters.next();
                passed += 1;
                if letter == Some('\n') || letter == Some('\r') && !letters.as_str().starts_with('\n') {
                    (line, line_start) = (line + 1, passed);
                }
            }
            let shown = match kind {
                Kind::Password | Kind::PrivateKey => 0,
                Kind::Secret | Kind::Card | Kind::Iban | Kind::NationalId => (end - start).min(16) / 4,
                _ => (end - start).min(SHOWN),
            };
            let value: String =
                letters.clone().take(shown).map(|letter| if letter == '\n' { ' ' } else { letter }).collect();
            let cut = if shown < end - start { "…" } else { "" };
            writeln!(self.out, "{file}:{line}:{}: {kind}: {}{cut}", start - line_start + 1, printable(&value))?;
        }
        self.out.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.json {
            self.out.write_all(if self.findings == 0 { b"[]\n" } else { b"\n]\n" })?;
        }
        self.out.flush()
    }
}
