//! The manual's recipes for jobs, run from their pages. torchrun and the models are stand-ins.

use anyhow::Result;
use berth_lab::manual::{Page, save};

use crate::with_lab;

const DISTRIBUTED_TRAINER: &str = r#"
import os, pathlib
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"])
if os.environ["RANK"] == "0":
    pathlib.Path("out").mkdir()
    pathlib.Path("out/model.pt").write_text("weights")
"#;

const SWEPT_TRAINER: &str = "def train(lr, batch_size): return lr * batch_size";

/// The first try is too slow to reach a periodic checkpoint, so only SIGTERM makes it save.
const SLOW_MODEL: &str = r#"
import os, time
class Trainer:
    step = 0
    def train_step(self):
        self.step += 1
        if os.environ["BERTH_JOB_TRY"] == "1":
            time.sleep(0.2)
    def save(self, path): path.write_text(str(self.step))
    def load(self, path): self.step = int(path.read_text())
"#;

#[test]
fn torchrun_on_two_nodes() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-torchrun").await?;
        let page = Page::read("recipes/torchrun.md")?
            .with("gpu_type: h100", "gpu_type: l4")?
            .with("efa: required", "efa: auto")?
            .with(
                "pip install -r requirements.txt",
                "install torchrun /usr/bin",
            )?;
        save(&user, "job.yaml", page.block("Describe the job", "yaml")?)?;
        save(&user, "torchrun", include_str!("torchrun.py"))?;
        save(&user, "train.py", DISTRIBUTED_TRAINER)?;

        let log = page.run(&user, "Run it").await?;
        assert!(
            log.contains("rank 0 of 2") && log.contains("rank 1 of 2"),
            "{log}"
        );
        assert_eq!(
            user.run("cat project/berth-results/ddp-*/out/model.pt")
                .await?,
            "weights"
        );
        Ok(())
    })
}

#[test]
fn a_sweep() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-sweep").await?;
        let page = Page::read("recipes/sweep.md")?.with("--array 0-5", "--array 0-1")?;
        save(
            &user,
            "sweep.py",
            page.block("Map the index to settings", "python")?,
        )?;
        save(&user, "train.py", SWEPT_TRAINER)?;

        page.run(&user, "Submit the array").await?;
        let scores = page.run(&user, "Collect the results").await?;
        for batch_size in [32, 64] {
            assert!(
                scores.contains(&format!(r#""batch_size": {batch_size}, "loss""#)),
                "{scores}"
            );
        }
        Ok(())
    })
}

#[test]
fn an_overnight_job_resumes_from_its_checkpoint() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-overnight").await?;
        let page = Page::read("recipes/overnight.md")?
            .with("h100:8", "a10g")?
            .with("--hours 12", "--hours 0.01")?;
        save(
            &user,
            "train.py",
            page.block("Save on SIGTERM, and resume", "python")?,
        )?;
        save(&user, "model.py", SLOW_MODEL)?;

        page.run(&user, "Submit it").await?;
        let log = page.run(&user, "In the morning").await?;
        assert!(log.contains("Resuming from step"), "{log}");
        assert_eq!(
            user.run("cat project/berth-results/overnight-*/out/checkpoint.pt")
                .await?,
            "100000"
        );
        Ok(())
    })
}
