//! `calla rm`: delete a pulled model.

use calla_model::Bytes;
use calla_store::Store;

use crate::terminal::note;

#[derive(clap::Args)]
pub struct Args {
    /// A model that `calla list` shows. Folders and the Hugging Face cache are never touched
    name: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (name, bytes) = Store::from_environment()?.remove(&args.name)?;
    note!("Removed {name} ({})", Bytes(bytes));
    Ok(())
}
