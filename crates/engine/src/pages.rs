//! Who holds each KV page.

use calla_backend::Page;

/// Counts two kinds of holder: running sequences use a page, and cache entries keep it.
pub struct Pages {
    holders: Vec<Holders>,
    /// A stack, so that a page is reused before one that was never touched.
    free: Vec<Page>,
    used: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Holders {
    users: u32,
    keepers: u32,
}

impl Pages {
    pub fn new(count: usize) -> Self {
        Self { holders: vec![Holders::default(); count], free: (0..count as Page).rev().collect(), used: 0 }
    }

    /// Pages that are free, or would be if the cache were emptied.
    pub fn available(&self) -> usize {
        self.holders.len() - self.used
    }

    pub fn usage(&self) -> f64 {
        self.used as f64 / self.holders.len() as f64
    }

    pub fn free_count(&self) -> usize {
        self.free.len()
    }

    pub fn is_used(&self, page: Page) -> bool {
        self.holders[page as usize].users > 0
    }

    /// A free page, now with one user.
    pub fn take(&mut self) -> Option<Page> {
        let page = self.free.pop()?;
        self.start_using(&[page]);
        Some(page)
    }

    pub fn start_using(&mut self, pages: &[Page]) {
        self.update(pages, |holders| holders.users += 1);
    }

    pub fn stop_using(&mut self, pages: &[Page]) {
        self.update(pages, |holders| holders.users -= 1);
    }

    pub fn start_keeping(&mut self, pages: &[Page]) {
        self.update(pages, |holders| holders.keepers += 1);
    }

    pub fn stop_keeping(&mut self, pages: &[Page]) {
        self.update(pages, |holders| holders.keepers -= 1);
    }

    fn update(&mut self, pages: &[Page], change: impl Fn(&mut Holders)) {
        for &page in pages.iter().rev() {
            let holders = &mut self.holders[page as usize];
            self.used -= usize::from(holders.users > 0);
            change(holders);
            self.used += usize::from(holders.users > 0);
            if *holders == Holders::default() {
                self.free.push(page);
            }
        }
    }
}
