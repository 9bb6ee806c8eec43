//! Reading what a process serves on `--metrics`.

use capmesh_platform::netguard::http_client;

use super::{Answer, Port};

pub struct Metrics(Port);

impl Metrics {
    pub fn reserve() -> Self {
        Self(Port::reserve())
    }

    /// For CAPMESH_METRICS.
    pub fn address(&self) -> String {
        self.0.address().to_string()
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(
            http_client()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap()
                .get(format!("http://{}{path}", self.address())),
        )
        .await
    }

    /// The sum of a metric's samples that have all of these `name="value"` labels.
    pub async fn value(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.get("/metrics").await.text;
        let samples = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let samples = samples.filter(|line| labels.iter().all(|label| line.contains(label)));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
