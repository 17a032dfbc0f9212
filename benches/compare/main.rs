//! Runs the same work on crdlite and on Kubernetes, one after the other, and prints both with their ratio.
//!
//! `docs/performance.md` has the command and the method.

mod chart;
mod client;
mod fixtures;
mod load;
mod multiplexed;
mod report;
mod servers;
mod work;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use report::Report;
use servers::Side;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Launch to ready, and idle memory
    Start,
    /// Creates, gets, lists, updates, applies, and deleting their CRD
    Objects,
    /// The time to a watch event, with one watcher and with 1,000
    Watches,
    /// Creates with five labels, and lists that select 10 of 20,000
    Selectors,
    /// The CPU time of a write beside 1,000 watchers that select it or do not
    Bystanders,
    /// 200 informers start at once
    Informers,
    /// The first CRD of a process
    First,
    /// Cascades, namespaces and CRDs
    Deletion,
    /// Published CRDs with CEL rules; needs --corpus
    Corpus,
    /// The life of one test, against envtest's set-up
    Testing,
    /// Rewriting 100,000 objects in a new storage version
    Migration,
    /// `crdlite why` on Kubernetes, beside kubectl; needs --kubernetes, with kubectl in it
    Why,
    /// Lists through conversion rules, against the same rules in a webhook
    Conversion,
    /// crdlite alone: 10,000 watchers, contended patches, deep chains, and paging after other writes
    Crowds,
    /// crdlite alone: one and three replicas; needs --postgres
    Postgres,
    /// crdlite alone: from 100,000 objects to a million
    Million,
    /// crdlite alone: 2,000 CRDs; needs --corpus
    Types,
    /// crdlite alone: writes under slow and stalled readers
    Churn,
    /// crdlite alone: creates and deletions with and without the trash and an audit log
    Trash,
    /// crdlite alone: undeleting a CRD with its instances
    Undelete,
}

#[derive(Parser)]
struct Options {
    /// The parts to run
    #[arg(default_values = ["start", "objects", "watches", "deletion"])]
    parts: Vec<Part>,
    /// A folder with etcd, kube-apiserver and kube-controller-manager. Without it, only crdlite is measured
    #[arg(long)]
    kubernetes: Option<PathBuf>,
    /// A folder whose subfolders have CRDs in `crds/`, Gateway API's HTTPRoute among them
    #[arg(long)]
    corpus: Option<PathBuf>,
    /// The URL of an empty PostgreSQL database
    #[arg(long)]
    postgres: Option<String>,
    /// The crdlite to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_crdlite"))]
    binary: PathBuf,
    /// How long the churn lasts
    #[arg(long, default_value_t = 30)]
    churn_minutes: u64,
    /// How often the informers start on Kubernetes, where that takes minutes
    #[arg(long, default_value = "3")]
    informer_runs: NonZeroUsize,
    /// How many instances are undeleted
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000")]
    undeleted: Vec<usize>,
    /// Draw the ratios into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    servers::raise_open_file_limit()?;
    let mut report = Report::default();
    let mut failures = Vec::new();
    for &part in &options.parts {
        let mut sides = vec![Side::Crdlite(options.binary.clone())];
        if !matches!(
            part,
            Part::Why
                | Part::Crowds
                | Part::Postgres
                | Part::Million
                | Part::Types
                | Part::Churn
                | Part::Trash
                | Part::Undelete
        ) {
            sides.extend(options.kubernetes.clone().map(Side::Kubernetes));
        }
        for side in &sides {
            // One part's failure must not cost the figures of the others.
            if let Err(cause) = run(part, side, &options, &mut report.column(side)).await {
                let server = match side {
                    Side::Crdlite(_) => "crdlite",
                    Side::Kubernetes(_) => "Kubernetes",
                };
                failures.push(format!("{part:?} on {server} did not finish: {cause}"));
            }
        }
    }
    println!("{report}");
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&report.ratios()))?;
    }
    if !failures.is_empty() {
        return Err(failures.join("; ").into());
    }
    Ok(())
}

async fn run(
    part: Part,
    side: &Side,
    options: &Options,
    out: &mut report::Column<'_>,
) -> Result<()> {
    let corpus = || options.corpus.as_deref().ok_or("this part needs --corpus");
    let postgres = || {
        options
            .postgres
            .as_deref()
            .ok_or("this part needs --postgres")
    };
    match part {
        Part::Start => work::start::run(side, out).await,
        Part::Objects => work::objects::run(side, out).await,
        Part::Watches => work::watches::run(side, out).await,
        Part::Selectors => work::selectors::run(side, out).await,
        Part::Bystanders => work::bystanders::run(side, out).await,
        Part::Informers => {
            let runs = match side {
                Side::Crdlite(_) => 3,
                Side::Kubernetes(_) => options.informer_runs.get(),
            };
            work::informers::run(side, runs, out).await
        }
        Part::First => work::first::run(side, out).await,
        Part::Crowds => work::crowds::run(side, out).await,
        Part::Deletion => work::deletion::run(side, out).await,
        Part::Corpus => work::corpus::run(side, corpus()?, out).await,
        Part::Testing => work::testing::run(side, out).await,
        Part::Migration => work::migration::run(side, out).await,
        Part::Why => {
            let programs = options.kubernetes.as_deref();
            let programs = programs.ok_or("this part needs --kubernetes")?;
            work::why::run(&options.binary, programs, out).await
        }
        Part::Conversion => work::conversion::run(side, &options.binary, out).await,
        Part::Postgres => work::replicas::run(&options.binary, postgres()?, out).await,
        Part::Million => work::million::run(side, out).await,
        Part::Types => work::types::run(side, corpus()?, out).await,
        Part::Trash => work::trash::costs(&options.binary, out).await,
        Part::Undelete => work::trash::undeletes(&options.binary, &options.undeleted, out).await,
        Part::Churn => work::churn::run(side, options.churn_minutes, out).await,
    }
}
