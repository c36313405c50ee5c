//! Pages of the user's manual, whose code blocks the tests run.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::{User, checkout};

/// One page under docs/users.
pub struct Page {
    name: &'static str,
    text: String,
}

impl Page {
    pub fn read(name: &'static str) -> Result<Self> {
        let text = fs::read_to_string(checkout::path("docs/users").join(name))?;
        Ok(Self { name, text })
    }

    /// Replaces something that the lab lacks, such as a GPU type. The page must contain `from`.
    pub fn with(mut self, from: &str, to: &str) -> Result<Self> {
        ensure!(self.text.contains(from), "{} lacks {from:?}", self.name);
        self.text = self.text.replace(from, to);
        Ok(self)
    }

    /// The first code block in this language under a second-level heading.
    pub fn block(&self, heading: &str, language: &str) -> Result<&str> {
        let find = || {
            let (_, rest) = self.text.split_once(&format!("\n## {heading}\n"))?;
            let section = rest.split("\n## ").next()?;
            let (_, code) = section.split_once(&format!("```{language}\n"))?;
            code.split("```").next()
        };
        find().with_context(|| format!("{} has no {language} block under {heading:?}", self.name))
    }

    /// Runs the shell block under a heading in the user's folder `project`, and returns its output.
    /// Every line must succeed.
    pub async fn run(&self, user: &User, heading: &str) -> Result<String> {
        let script = self.block(heading, "sh")?;
        user.run(&format!("set -e; mkdir -p project; cd project\n{script}"))
            .await
    }
}

/// Writes a file in the user's folder `project`.
pub fn save(user: &User, name: &str, content: &str) -> Result<()> {
    let folder = user.home.join("project");
    fs::create_dir_all(&folder)?;
    Ok(fs::write(folder.join(name), content)?)
}
