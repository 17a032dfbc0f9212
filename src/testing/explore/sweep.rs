//! The order of an exploration: clean runs, a run for each fault, and a check of the baseline if any went wrong.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::baseline::Baseline;
use super::run::{Ending, Goal, Run, StepEnd};
use super::trial::{Disturbance, Trial};
use super::{Exploration, Finding, Operator, Progress, Report};
use crate::Error;

/// The id of a run without a fault.
pub(super) const CLEAN: &str = "clean";

/// How often two clean runs are made, each time with longer waits, before they are taken never to agree.
const LEARNING_ATTEMPTS: usize = 3;
const SLOWDOWN: u32 = 4;

/// What ends an exploration early.
enum Halt {
    /// A clean run has gone wrong, so there is nothing to compare others with.
    Found(Box<Finding>),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Sweep<'a> {
    exploration: &'a Exploration,
    operator: &'a dyn Operator,
    progress: &'a (dyn Fn(Progress) + Sync),
    replay: Option<Trial>,
}

impl Exploration {
    pub(crate) async fn explore(
        mut self,
        operator: &dyn Operator,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Report, Error> {
        if let Some(problem) = self.malformed.take() {
            return Err(problem);
        }
        let replay = self.replay.as_deref().filter(|id| *id != CLEAN);
        let replay: Option<Trial> = replay.map(str::parse).transpose()?;
        if let Some(trial) = replay
            .as_ref()
            .filter(|trial| trial.step > self.steps.len())
        {
            return Err(Error::Settings(format!(
                "the scenario has no step {}",
                trial.step
            )));
        }
        let sweep = Sweep {
            exploration: &self,
            operator,
            progress,
            replay,
        };
        match sweep.run().await {
            Ok(report) => Ok(report),
            Err(Halt::Failed(error)) => Err(error),
            Err(Halt::Found(finding)) => Ok(Report {
                runs: 1,
                findings: vec![*finding],
                ..Report::default()
            }),
        }
    }
}

impl Sweep<'_> {
    async fn run(&self) -> Result<Report, Halt> {
        let (baseline, quiet) = self.learn(self.exploration.quiet).await?;
        let report = self.try_all(&baseline).await?;
        if report.findings.is_empty() {
            return Ok(report);
        }
        // The findings are false if both clean runs took a pause of the operator's for the end of a step.
        let slower = quiet.saturating_mul(SLOWDOWN);
        if baseline.misfits(&self.clean_run(slower).await?)?.is_empty() {
            return Ok(report);
        }
        let (baseline, _) = self.learn(slower).await?;
        Ok(self.try_all(&baseline).await?)
    }

    async fn clean_run(&self, quiet: Duration) -> Result<Vec<StepEnd>, Halt> {
        (self.progress)(Progress::CleanRun);
        match Box::pin(Run::make(
            self.exploration,
            self.operator,
            Goal::Rest(quiet),
        ))
        .await?
        {
            Ending::Passed(steps) => Ok(steps),
            Ending::Found(finding) => Err(Halt::Found(finding)),
            Ending::NotReached => Err(Error::system("a clean run had a fault to try").into()),
        }
    }

    /// Also gives the silence that it took for two clean runs to agree.
    async fn learn(&self, mut quiet: Duration) -> Result<(Baseline, Duration), Halt> {
        let mut misfits = Vec::new();
        for _ in 0..LEARNING_ATTEMPTS {
            let first = self.clean_run(quiet).await?;
            let second = self.clean_run(quiet).await?;
            let baseline = Baseline::learn(&first, &second, &self.exploration.ignored, quiet)?;
            misfits = baseline.misfits(&second)?;
            if misfits.is_empty() {
                return Ok((baseline, quiet));
            }
            quiet = quiet.saturating_mul(SLOWDOWN);
        }
        let lines = Vec::from_iter(misfits.iter().map(ToString::to_string)).join("\n");
        let problem = format!(
            "two runs without a fault end differently, so the operator has a race:\n{lines}"
        );
        Err(Error::Assertion(problem).into())
    }

    fn trials(&self, baseline: &Baseline) -> Vec<Trial> {
        if self.exploration.replay.is_some() {
            return Vec::from_iter(self.replay.clone());
        }
        let mut trials = Vec::new();
        for (step, clean) in baseline.steps.iter().enumerate() {
            for write in &clean.writes {
                let planned = Disturbance::ALL
                    .into_iter()
                    .filter(|one| self.exploration.plans.contains(&one.plan()));
                trials.extend(planned.map(|disturbance| Trial {
                    disturbance,
                    step,
                    write: write.clone(),
                }));
            }
        }
        trials
    }

    async fn try_all(&self, baseline: &Baseline) -> Result<Report, Error> {
        let mut report = Report {
            writes: baseline.steps.iter().map(|step| step.writes.len()).sum(),
            ..Report::default()
        };
        if report.writes == 0 {
            let why = "the operator wrote nothing in a clean run, so there is nothing to explore";
            return Err(Error::Settings(why.to_owned()));
        }
        let trials = self.trials(baseline);
        let mut waiting = trials.iter();
        let mut under_way = FuturesOrdered::new();
        for trial in &trials {
            while under_way.len() < self.exploration.jobs
                && let Some(next) = waiting.next()
            {
                let goal = Goal::Match(baseline, next);
                under_way.push_back(Box::pin(Run::make(self.exploration, self.operator, goal)));
            }
            let mut finding = None;
            match under_way.next().await.transpose()? {
                Some(Ending::Found(found)) => finding = Some(*found),
                Some(Ending::NotReached) => report.not_reached.push(trial.to_string()),
                Some(Ending::Passed(_)) | None => {}
            }
            report.runs += 1;
            (self.progress)(Progress::Tried {
                done: report.runs,
                total: trials.len(),
                finding: finding.as_ref(),
            });
            report.findings.extend(finding);
            if self.exploration.fail_fast && !report.findings.is_empty() {
                break;
            }
        }
        match (&self.replay, report.not_reached.is_empty()) {
            (Some(trial), false) => Err(Error::Settings(format!(
                "the operator never made the write of {trial}"
            ))),
            _ => Ok(report),
        }
    }
}
