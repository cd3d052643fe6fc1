//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use bytes::Bytes;

use crate::shard::{BUCKET_ENDS_US, Distribution};

/// A sample's labels, formatted without the surrounding braces.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    /// To Prometheus an empty label is the same as none, so it is left out.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        if value.is_empty() {
            return self;
        }
        self.0
            .extend([if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }
}

#[derive(Default)]
pub struct MetricsText(String);

impl MetricsText {
    /// Starts a family. The suffix of its name decides its type.
    pub fn describe(&mut self, name: &str, help: &str) {
        let kind = match name {
            _ if name.ends_with("_total") => "counter",
            _ if name.ends_with("_latency_seconds") => "histogram",
            _ => "gauge",
        };
        self.0.extend([
            "# HELP ",
            name,
            " ",
            help,
            "\n# TYPE ",
            name,
            " ",
            kind,
            "\n",
        ]);
    }

    pub fn sample(&mut self, name: &str, Labels(labels): &Labels, value: impl Display) {
        let (open, close) = if labels.is_empty() {
            ("", "")
        } else {
            ("{", "}")
        };
        writeln!(self.0, "{name}{open}{labels}{close} {value}")
            .expect("a string takes all that is written");
    }

    /// A family of one sample.
    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        self.sample(name, &Labels::default(), value);
    }

    pub fn histogram(&mut self, name: &str, labels: &Labels, distribution: &Distribution) {
        let bucket = format!("{name}_bucket");
        let mut so_far = 0;
        for (end_us, count) in BUCKET_ENDS_US.into_iter().zip(distribution.buckets) {
            so_far += count;
            self.sample(
                &bucket,
                &labels
                    .clone()
                    .with("le", &(end_us as f64 / 1e6).to_string()),
                so_far,
            );
        }
        self.sample(
            &bucket,
            &labels.clone().with("le", "+Inf"),
            distribution.count,
        );
        self.sample(&format!("{name}_sum"), labels, distribution.sum_seconds);
        self.sample(&format!("{name}_count"), labels, distribution.count);
    }
}

impl From<MetricsText> for Bytes {
    fn from(text: MetricsText) -> Self {
        text.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped_and_empty_ones_left_out() {
        let mut text = MetricsText::default();
        text.sample(
            "m",
            &Labels::default()
                .with("none", "")
                .with("a", "\"} 1\n\\é")
                .with("b", "c"),
            2,
        );
        assert_eq!(text.0, "m{a=\"\\\"} 1\\n\\\\é\",b=\"c\"} 2\n");
    }
}
