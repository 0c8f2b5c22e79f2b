//! The scaler's status as text. Clients choose some of it, so every string is escaped.

use std::io::{Result, Write};

use serde_json::Value;

use crate::telemetry::log::escaped;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    escaped(value.as_str().unwrap_or_default()).to_string()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

fn duration(seconds: &Value) -> String {
    match number(seconds) {
        seconds @ ..10.0 => format!("{seconds:.1}s"),
        seconds @ ..120.0 => format!("{seconds:.0}s"),
        seconds @ ..7200.0 => format!("{:.0}m", seconds / 60.0),
        seconds => format!("{:.0}h", seconds / 3600.0),
    }
}

fn share_asleep(day: &Value) -> String {
    let asleep = number(&day["asleepSeconds"]);
    let seen = asleep + number(&day["awakeSeconds"]);
    if seen > 0.0 { format!("{:.0}%", 100.0 * asleep / seen) } else { "-".into() }
}

fn unreserved(day: &Value) -> Option<String> {
    let hours = day.get("unreservedHours").filter(|hours| hours.is_object())?;
    let [cpu, memory, gpus] = ["cpuCores", "memoryBytes", "gpus"].map(|field| number(&hours[field]));
    let memory = memory / f64::from(1 << 30);
    Some(format!("{cpu:.1} CPU hours, {memory:.1} GiB hours, {gpus:.1} GPU hours"))
}

fn wake(wake: &Value) -> String {
    let outcome = match (&wake["tookSeconds"], &wake["stall"]["reason"]) {
        (took @ Value::Number(_), _) => format!("took {}", duration(took)),
        (_, reason @ Value::String(_)) => format!("stalled: {}", text(reason)),
        _ if wake["underWay"] == true => "under way".into(),
        _ => "no pod came".into(),
    };
    format!("{} ago, {outcome}", duration(&wake["secondsAgo"]))
}

fn client(client: &Value) -> String {
    format!("{} {}", text(&client["address"]), text(&client["userAgent"]))
}

pub fn write_table(out: &mut impl Write, status: &Value, with_namespace: bool) -> Result<()> {
    let head = ["NAMESPACE", "NAME", "STATE", "PODS", "HELD", "IN FLIGHT", "ASLEEP", "LAST WAKE", "KEPT AWAKE BY"];
    let row = |app: &Value| {
        let reason = &app["reason"];
        let top_client = list(&app["clients"]).first().filter(|_| reason == "Traffic");
        [
            text(&app["namespace"]),
            text(&app["name"]),
            text(&app["state"]),
            app["readyPods"].to_string(),
            app["held"].to_string(),
            app["inFlight"].to_string(),
            share_asleep(&app["day"]),
            list(&app["wakes"]).first().map_or_else(|| "-".into(), wake),
            top_client.map_or_else(|| text(reason), |it| format!("{:.60}", client(it))),
        ]
    };
    let rows: Vec<_> = std::iter::once(head.map(String::from)).chain(list(&status["routes"]).iter().map(row)).collect();
    let widths: Vec<_> = (0..head.len()).map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0)).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).skip(usize::from(!with_namespace));
        let cells: Vec<_> = cells.map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("   ").trim_end())?;
    }
    unreserved(&status["day"]).map_or(Ok(()), |hours| writeln!(out, "\nNot reserved in the last day: {hours}"))
}

pub fn write_app(out: &mut impl Write, app: &Value) -> Result<()> {
    let day = &app["day"];
    let strip = list(&app["halfHours"]).iter().map(|slot| match (number(&slot[0]) > 0.0, number(&slot[1]) > 0.0) {
        (false, false) => ' ',
        (true, false) => '.',
        (true, true) => '+',
        (false, true) => '#',
    });
    let mut lines = vec![
        ("app", text(&app["key"])),
        ("state", text(&app["state"])),
        ("ready pods", app["readyPods"].to_string()),
        (
            "requests",
            format!(
                "{} held, {} in flight, {:.1} a second",
                app["held"],
                app["inFlight"],
                number(&app["requestsPerSecond"])
            ),
        ),
        ("kept awake by", text(&app["keptAwakeBy"])),
        ("awake until", text(&app["awakeUntil"])),
        ("last day", format!("[{}] asleep {}", strip.collect::<String>(), share_asleep(day))),
        ("not reserved", unreserved(day).unwrap_or_default()),
    ];
    for it in list(&app["clients"]) {
        lines.push(("client", format!("for {}: {}", duration(&it["activeSeconds"]), client(it))));
    }
    for it in list(&app["wakes"]) {
        let [method, path, agent, replica] = ["method", "path", "userAgent", "replica"].map(|field| text(&it[field]));
        let steps = list(&it["timeline"])
            .iter()
            .map(|step| format!("{} +{}", text(&step["phase"]), duration(&step["seconds"])));
        lines.push(("wake", format!("{}: {method} {path} {agent} (on {replica})", wake(it))));
        lines.push(("  phases", steps.collect::<Vec<_>>().join(", ")));
        lines.push(("  stall", text(&it["stall"]["message"])));
    }
    lines.retain(|(_, text)| !text.is_empty());
    lines.into_iter().try_for_each(|(label, text)| writeln!(out, "{:<15}{text}", format!("{label}:")))
}
