//! The text that `/metrics` serves.

#[derive(Debug)]
pub struct Scrape(pub String);

impl Scrape {
    /// The value of a series, which is written as it is served.
    pub fn find(&self, series: &str) -> Option<f64> {
        self.0.lines().find_map(|line| {
            Some(
                line.strip_prefix(series)?
                    .strip_prefix(' ')?
                    .parse()
                    .unwrap(),
            )
        })
    }

    #[track_caller]
    pub fn value(&self, series: &str) -> f64 {
        self.find(series)
            .unwrap_or_else(|| panic!("{series} is not in:\n{}", self.0))
    }

    /// The name of each sample.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split(['{', ' ']).next())
    }

    /// The topics that it shows, in its own order.
    pub fn topics(&self) -> Vec<&str> {
        let labels = self
            .0
            .lines()
            .filter_map(|line| line.strip_prefix("tolva_topic_messages{topic=\""));
        labels
            .map(|rest| rest.rsplit_once("\"}").unwrap().0)
            .collect()
    }
}
