//! The GGUF models among a repository's files, each known by the quant in its name.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
};

use calla_model::{Bytes, LoadError, gguf};

use crate::{StoreError, hub::Remote, names::is_plain};

/// Quants that calla cannot run, by their start. A file with another name may hold them too, which its header shows.
const UNSUPPORTED: [&str; 8] = ["IQ", "TQ", "Q2_K", "Q3_K", "Q4_0_4", "Q4_0_8", "MXFP", "NVFP"];
/// The first of these that a repository has is the one to suggest.
const USUAL: [&str; 3] = ["Q4_K_M", "Q4_K_XL", "Q8_0"];
/// Unsloth's prefix for a mix of its own.
pub(crate) const DYNAMIC: &str = "UD-";

/// One model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Quant {
    /// In capitals: `Q4_K_M`, or the file's stem if that has no quant or shares it with another.
    pub name: String,
    /// Empty, or ending in `/`.
    pub folder: String,
    pub shards: Vec<String>,
}

impl Quant {
    /// The models among `paths`, by name.
    pub fn among<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let mut firsts = BTreeSet::new();
        for path in paths.filter(|path| path.split('/').all(is_plain)) {
            let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            if gguf::names_a_model(file) && !folder.eq_ignore_ascii_case("mtp/") {
                firsts.insert((folder, gguf::shard_names(file).swap_remove(0)));
            }
        }
        let mut sharing = BTreeMap::<_, BTreeSet<_>>::new();
        for stem in firsts.iter().map(|(_, first)| stem(first).to_uppercase()) {
            sharing.entry(quant_in(&stem).map(String::from)).or_default().insert(stem);
        }
        let mut quants = BTreeMap::new();
        for (folder, first) in firsts {
            let stem = stem(&first).to_uppercase();
            let name = quant_in(&stem).filter(|quant| sharing[&Some((*quant).into())].len() == 1).unwrap_or(&stem);
            let quant = || Self { name: name.into(), folder: folder.into(), shards: gguf::shard_names(&first) };
            quants.entry(name.to_owned()).or_insert_with(quant);
        }
        quants.into_values().collect()
    }

    fn is_supported(&self) -> bool {
        let quant = quant_in(&self.name).unwrap_or_default().trim_start_matches(DYNAMIC);
        !UNSUPPORTED.iter().any(|start| quant.starts_with(start))
    }
}

/// A GGUF file's name without its extension and the number of its shard.
pub(crate) fn stem(file: &str) -> &str {
    let stem = file.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf")).map_or(file, |(stem, _)| stem);
    let is_shard = stem.len() < file.len() && (gguf::shard_names(file).len() > 1 || stem.ends_with("-00001-of-00001"));
    if is_shard { &stem[..stem.len() - "-00001-of-00002".len()] } else { stem }
}

/// The last quant that `stem`, which is in capitals, names.
fn quant_in(stem: &str) -> Option<&str> {
    let is_quant = |word: &str| {
        let mut numbered =
            ["Q", "IQ", "TQ", "PQ", "MXFP", "NVFP"].into_iter().filter_map(|kind| word.strip_prefix(kind));
        numbered.any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
            || ["F16", "BF16", "F32", "FP16", "FP32"].contains(&word)
    };
    let starts = stem.rmatch_indices(['-', '.', '_']).map(|(at, _)| at + 1).chain([0]);
    let mut words = starts.map(|start| start..stem[start..].find(['-', '.']).map_or(stem.len(), |end| start + end));
    let word = words.find(|word| is_quant(&stem[word.clone()]))?;
    Some(&stem[stem[..word.start].strip_suffix(DYNAMIC).map_or(word.start, str::len)..word.end])
}

impl Remote {
    /// The GGUF model that the name asks for, whose files [`Self::entry`] then gives. `None` if it is safetensors.
    pub(crate) fn choose_quant(&mut self) -> Result<Option<Quant>, StoreError> {
        let wanted = self.repository.quant.clone();
        if wanted.is_none() && self.paths().any(|path| path.ends_with(".safetensors")) {
            return Ok(None);
        }
        self.list("?recursive=true")?;
        let quants = Quant::among(self.paths());
        let called = |name: &str| quants.iter().find(|quant| quant.name == name);
        let problem = match &wanted {
            None if quants.is_empty() => return Ok(None),
            None => "has only GGUF files".into(),
            Some(name) => match called(name).or_else(|| called(&format!("{DYNAMIC}{name}"))) {
                None if quants.is_empty() => "has no GGUF files".into(),
                None => format!("has no {name} file"),
                Some(quant) if !quant.is_supported() => format!("has {}, but calla cannot run that type", quant.name),
                Some(quant) => {
                    (self.repository.quant, self.folder) = (Some(quant.name.clone()), quant.folder.clone());
                    return Ok(Some(quant.clone()));
                }
            },
        };
        Err(StoreError::NeedsQuant { name: self.repository.on_hub(), problem, advice: self.advice(&quants) })
    }

    /// Refuses an architecture or a type of tensor from the start of each shard.
    pub(crate) fn check_headers(&self, quant: &Quant) -> Result<(), StoreError> {
        quant.shards.iter().try_for_each(|shard| {
            let bytes = self.entry(shard)?.bytes;
            match gguf::check_header(Path::new(shard), self.read(shard, 0)?.1.take(bytes), bytes) {
                Ok(_) => Ok(()),
                Err(LoadError::Unreadable { cause, .. }) => Err(self.cut_off(cause)),
                Err(cause) => Err(StoreError::CannotRun { name: self.repository.to_string(), cause: cause.into() }),
            }
        })
    }

    fn advice(&self, quants: &[Quant]) -> String {
        let bytes = |quant: &Quant| {
            let sizes = quant.shards.iter().map(|shard| self.size(&format!("{}{shard}", quant.folder)));
            sizes.fold(0, u64::saturating_add)
        };
        let mut choices: Vec<_> =
            quants.iter().filter(|quant| quant.is_supported()).map(|quant| (bytes(quant), &quant.name)).collect();
        choices.sort();
        let usual = USUAL.iter().find_map(|usual| choices.iter().find(|(_, name)| name.ends_with(usual)));
        let repository = self.repository.on_hub();
        let Some((_, example)) = usual.or(choices.first()) else {
            return match quants.is_empty() {
                true => format!("Try `calla pull {repository}`."),
                false => "calla can run none of its files. Find a repository with a Q4_K_M or Q8_0 file.".into(),
            };
        };
        let choices: Vec<_> = choices.iter().map(|(bytes, name)| format!("{name} ({})", Bytes(*bytes))).collect();
        format!("Name one of these, as in `calla pull {repository}:{example}`: {}.", choices.join(", "))
    }
}
