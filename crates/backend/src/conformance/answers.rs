//! The reference's results in files, so that one run can spare the next the work. Under qemu that is most of it.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    iter::once,
    path::{Path, PathBuf},
    process,
};

use calla_model::{Model, Rows};

use super::Outcome;
use crate::reference::Vectors;

/// A folder with a file for each question about one model. The default keeps nothing.
#[derive(Default)]
pub struct Answers(Option<PathBuf>);

impl Answers {
    /// The model's own part of `folder`, which is named for all its settings and weights.
    pub fn open(folder: &Path, model: &Model) -> Outcome<Self> {
        let (mut name, mut rows) = (digest(format!("{model:?}")), Rows::default());
        for matrix in model.clone().matrices_mut() {
            matrix.read(0..matrix.rows(), &mut rows)?;
            name = digest((name, &rows.codes, bits([&rows.scales, &rows.biases])));
        }
        let folder = folder.join(format!("{name:016x}"));
        fs::create_dir_all(&folder)?;
        Ok(Self(Some(folder)))
    }

    /// What `work` gave for `question`, which must hold all that it depends on besides the model.
    pub fn recall(&self, question: impl Hash, work: impl FnOnce() -> Vectors) -> Vectors {
        let Some(folder) = &self.0 else { return work() };
        let path = folder.join(format!("{:016x}", digest(question)));
        fs::read(&path).ok().and_then(|bytes| decode(&bytes)).unwrap_or_else(|| {
            let (answer, partial) = (work(), path.with_extension(process::id().to_string()));
            // An answer that cannot be kept is only worked out again.
            let _ = fs::write(&partial, encode(&answer)).and_then(|()| fs::rename(&partial, &path));
            answer
        })
    }
}

/// Floats in a form that can be hashed.
pub fn bits<'a>(vectors: impl IntoIterator<Item = &'a Vec<f32>>) -> Vec<u32> {
    vectors.into_iter().flatten().map(|value| value.to_bits()).collect()
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Each vector is its length and then its values. A checksum follows, since a short answer would compare too little.
fn encode(vectors: &Vectors) -> Vec<u8> {
    let words = vectors.iter().flat_map(|vector| once(vector.len() as u32).chain(bits([vector])));
    let mut bytes: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
    bytes.extend(digest(&bytes).to_le_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Option<Vectors> {
    let (bytes, _) = bytes.split_last_chunk().filter(|(bytes, sum)| digest(bytes).to_le_bytes() == **sum)?;
    let (mut words, mut vectors) = (bytes.as_chunks().0, Vec::new());
    while let Some(&length) = words.split_off_first() {
        let values = words.split_off(..u32::from_le_bytes(length) as usize)?;
        vectors.push(values.iter().map(|&value| f32::from_le_bytes(value)).collect());
    }
    Some(vectors)
}

#[cfg(test)]
mod tests {
    use calla_model::synthetic::Recipe;

    use super::*;

    #[test]
    fn an_answer_is_recalled_only_for_its_own_model_and_question() {
        let (folder, model) = (tempfile::tempdir().unwrap(), Recipe::small_llama().model());
        let ask = |model: &Model, question: &str, fresh: f32| {
            Answers::open(folder.path(), model).unwrap().recall(question, || vec![vec![fresh]])[0][0]
        };
        let embedding = Recipe { seed: 77, ..Recipe::small_llama() }.model().embedding;

        assert_eq!(ask(&model, "one", 1.0), 1.0);
        assert_eq!(ask(&model, "two", 2.0), 2.0);
        assert_eq!(ask(&Model { embedding, ..model.clone() }, "one", 3.0), 3.0);
        assert_eq!(ask(&Model { logit_cap: Some(30.0), ..model.clone() }, "one", 4.0), 4.0);
        assert_eq!(ask(&model, "one", 5.0), 1.0);
    }

    #[test]
    fn a_cut_or_changed_file_is_no_answer() {
        let vectors = vec![vec![1.0, -2.5], vec![], vec![f32::MIN_POSITIVE]];
        let bytes = encode(&vectors);
        assert_eq!(decode(&bytes), Some(vectors));
        for place in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[place] ^= 1;
            assert_eq!((decode(&bytes[..place]), decode(&changed)), (None, None), "byte {place}");
        }
    }
}
