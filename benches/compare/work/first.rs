//! The first CRD of a process, which pays for whatever is set up only when it is first needed.

use crate::Result;
use crate::fixtures::{CRDS, Type, time_removal};
use crate::load::{Timings, timed};
use crate::report::Column;
use crate::servers::Side;

pub async fn run(side: &Side, out: &mut Column<'_>) -> Result<()> {
    let mut removals = Timings::default();
    let definitions = Timings::of(5, async |_| {
        let server = side.start().await?;
        let widgets = Type::new("Widget");
        let mut client = server.access.connect().await?;
        let defined = timed(widgets.define_and_store(&mut client)).await?;
        let removed = time_removal(&server.access, CRDS, &widgets.name()).await?;
        removals.0.push(removed);
        Ok(defined)
    });
    let label = "The first CRD of a process";
    out.time(
        &format!("{label}: define it and store an object"),
        definitions.await?.median(),
    );
    out.time(
        &format!("{label}: delete it with one instance"),
        removals.median(),
    );
    Ok(())
}
