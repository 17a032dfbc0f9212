//! Prometheus' usual metrics of a process. They come from `/proc`, so only Linux has them.

use std::fs;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// `/proc` counts time in these, whatever the kernel's own rate is.
const TICKS_PER_SECOND: f64 = 100.0;

/// The first number after a label at the start of a line.
fn labelled(path: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(path).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// A field of `/proc/self/stat`, by its number in proc(5). The second, the program's name, may hold spaces.
fn seconds_at(field: usize) -> Option<f64> {
    let text = fs::read_to_string("/proc/self/stat").ok()?;
    let ticks = text.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?;
    Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)
}

pub(super) fn register(all: &mut Registry) {
    if let Some((user, system)) = seconds_at(14).zip(seconds_at(15)) {
        all.register(
            "process_cpu_seconds",
            "User and system CPU time",
            ConstCounter::new(user + system),
        );
    }
    let bytes = |label| labelled("/proc/self/status", label).map(|kibibytes| kibibytes * 1024.0);
    let open_files = fs::read_dir("/proc/self/fd")
        .ok()
        .map(|entries| entries.count() as f64);
    let start = labelled("/proc/stat", "btime")
        .zip(seconds_at(22))
        .map(|(boot, later)| boot + later);
    let gauges = [
        (
            "process_resident_memory_bytes",
            "Resident memory",
            bytes("VmRSS:"),
        ),
        (
            "process_virtual_memory_bytes",
            "Virtual memory",
            bytes("VmSize:"),
        ),
        ("process_open_fds", "Open file descriptors", open_files),
        (
            "process_max_fds",
            "The limit on open file descriptors",
            labelled("/proc/self/limits", "Max open files"),
        ),
        (
            "process_start_time_seconds",
            "When the process started, in Unix time",
            start,
        ),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            all.register(name, help, ConstGauge::new(value));
        }
    }
}
