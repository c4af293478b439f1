//! A section's results, as a Markdown table.

use std::fmt;

pub struct Table {
    title: &'static str,
    rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Row {
    what: String,
    value: f64,
    unit: &'static str,
    peer: Option<(&'static str, f64)>,
    target: Option<Target>,
}

impl Table {
    pub fn new(title: &'static str) -> Self {
        Self { title, rows: Vec::new() }
    }

    pub fn add(&mut self, row: Row) {
        self.rows.push(row);
    }

    pub fn misses(&self) -> usize {
        self.rows.iter().filter(|row| row.holds() == Some(false)).count()
    }
}

impl Row {
    pub fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit, peer: None, target: None }
    }

    pub fn beside(self, peer: &'static str, value: f64) -> Self {
        Self { peer: Some((peer, value)), ..self }
    }

    /// A bound on the ratio to the peer or, with no peer, on the figure itself.
    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn ratio(&self) -> Option<f64> {
        self.peer.map(|(_, peer)| self.value / peer)
    }

    fn holds(&self) -> Option<bool> {
        let judged = self.ratio().unwrap_or(self.value);
        self.target.map(|target| match target {
            Target::AtLeast(bound) => judged.is_finite() && judged >= bound,
            Target::AtMost(bound) => judged <= bound,
        })
    }

    fn cells(&self) -> [String; 6] {
        let figure = |value: f64| {
            let decimals = [100.0, 10.0, 1.0].iter().filter(|step| value < **step).count();
            format!("{value:.decimals$} {}", self.unit)
        };
        let times = |ratio: f64| format!("{ratio:.2}×");
        let bound = |bound| if self.peer.is_some() { times(bound) } else { figure(bound) };
        [
            Some(self.what.clone()),
            Some(figure(self.value)),
            self.peer.map(|(name, value)| format!("{name}: {}", figure(value))),
            self.ratio().map(times),
            self.target.map(|target| match target {
                Target::AtLeast(least) => format!("≥ {}", bound(least)),
                Target::AtMost(most) => format!("≤ {}", bound(most)),
            }),
            self.holds().map(|holds| if holds { "holds" } else { "MISSED" }.into()),
        ]
        .map(Option::unwrap_or_default)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header =
            [self.title, "figure", "beside", "ratio", "target", "result"].map(String::from);
        let mut lines =
            Vec::from_iter([header].into_iter().chain(self.rows.iter().map(Row::cells)));
        let mut widths = [0; 6];
        for line in &lines {
            for (cell, width) in line.iter().zip(&mut widths) {
                *width = cell.chars().count().max(*width);
            }
        }
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            for (cell, width) in line.iter().zip(widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_counted_and_shown() {
        let mut table = Table::new("t");
        table.add(Row::new("rate", 290.0, "/s").beside("peer", 100.0).target(Target::AtLeast(3.0)));
        table.add(Row::new("memory", 42.0, "MiB").target(Target::AtMost(100.0)));
        assert_eq!(table.misses(), 1);
        assert_eq!(
            table.to_string(),
            "| t      | figure   | beside       | ratio | target    | result |\n\
             | ------ | -------- | ------------ | ----- | --------- | ------ |\n\
             | rate   | 290 /s   | peer: 100 /s | 2.90× | ≥ 3.00×   | MISSED |\n\
             | memory | 42.0 MiB |              |       | ≤ 100 MiB | holds  |\n"
        );
    }

    #[test]
    fn a_peer_that_did_nothing_is_not_beaten() {
        let row = Row::new("rate", 1.0, "/s").beside("peer", 0.0).target(Target::AtLeast(3.0));
        assert_eq!(row.holds(), Some(false));
    }
}
