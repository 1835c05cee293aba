//! Points the absolute paths of the user's folder, in a command or a variable, at a checkout.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::night::checkout::Checkout;

pub struct Redirect {
    /// The ways to write the user's root.
    spellings: Vec<String>,
    from: PathBuf,
    to: PathBuf,
    /// The paths from the root that all checkouts share.
    shared: Vec<String>,
}

/// A place where a text names the user's root, or a path below it.
pub struct Mention<'a> {
    root: Range<usize>,
    /// The path from the root, as far as it is written out.
    pub path: &'a str,
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.+@".contains(c)
}

impl Redirect {
    pub fn new(user: &Checkout, to: &Path) -> Self {
        let from = user.root().to_owned();
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|own| own.is_absolute());
        let mut roots = vec![from.clone()];
        // The shell's name for a folder may lead through a link.
        for folder in
            [variable("PWD"), variable("HOME")].iter().flatten().flat_map(|own| own.ancestors())
        {
            let below = folder.canonicalize().ok().and_then(|own| from.strip_prefix(own).ok());
            roots.extend(below.map(|below| PathBuf::from_iter(folder.join(below).components())));
        }
        let mut spellings = Vec::from_iter(roots.iter().map(|root| root.display().to_string()));
        let below_home = roots.iter().filter_map(|root| root.strip_prefix(variable("HOME")?).ok());
        for below in below_home.filter(|below| !below.as_os_str().is_empty()) {
            spellings.extend(
                ["~", "$HOME", "${HOME}"].map(|home| format!("{home}/{}", below.display())),
            );
        }
        spellings.sort();
        spellings.dedup();
        let shared = user.own_paths.iter().cloned().chain([".git".to_owned()]).collect();
        Self { spellings, from, to: to.to_owned(), shared }
    }

    /// The places that name the user's files, in their order.
    pub fn mentions<'a>(&self, text: &'a str) -> Vec<Mention<'a>> {
        let mut mentions = Vec::new();
        for (at, root) in self.spellings.iter().flat_map(|own| text.match_indices(own.as_str())) {
            let (before, after) = (&text[..at], &text[at + root.len()..]);
            // A flag such as `-I`, or the `:-` of a default, may stand right before a path.
            let word = before.rsplit(|c| !is_in_name(c) && c != '/').next().unwrap_or_default();
            let starts = word.is_empty() || word.starts_with('-') && word.len() <= 2;
            let path = after.split(|c| !is_in_name(c) && c != '/').next().unwrap_or_default();
            let path = path.trim_matches('/');
            let is_shared = self.shared.iter().any(|own| Path::new(path).starts_with(own));
            if starts && !after.starts_with(is_in_name) && !is_shared {
                mentions.push(Mention { root: at..at + root.len(), path });
            }
        }
        mentions.sort_by_key(|mention| mention.root.start);
        mentions.dedup_by(|later, earlier| later.root.start < earlier.root.end);
        mentions
    }

    pub fn text(&self, text: &str) -> String {
        let mut redirected = text.to_owned();
        for mention in self.mentions(text).into_iter().rev() {
            redirected.replace_range(mention.root, &self.to.to_string_lossy());
        }
        redirected
    }

    /// A variable's value for the checkout. The paths in it may also reach the root through links.
    pub fn variable(&self, name: &str, value: &str) -> String {
        if name == "HOME" || name == "DUSE_DIR" {
            return value.to_owned();
        }
        let part = |part: &str| {
            let is_hidden = part.starts_with('/') && self.mentions(part).is_empty();
            let real = is_hidden.then(|| Path::new(part).canonicalize().ok()).flatten();
            match real.filter(|real| real.starts_with(&self.from)) {
                Some(real) => self.text(&real.to_string_lossy()),
                None => self.text(part),
            }
        };
        Vec::from_iter(value.split(':').map(part)).join(":")
    }
}
