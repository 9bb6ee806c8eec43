//! Closed loops of work, and their statistics.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream::FuturesUnordered};

pub const ROUNDS: usize = 5;
pub const SECOND: Duration = Duration::from_secs(1);
/// Lets what the last contender left behind, such as its audit entries, come to rest.
const PAUSE: Duration = Duration::from_millis(200);

pub struct Sample {
    pub per_second: f64,
    pub milliseconds: Vec<f64>,
}

/// Each caller does `work` again as soon as it is done.
pub async fn run(callers: usize, length: Duration, work: impl AsyncFn()) -> Sample {
    tokio::time::sleep(PAUSE).await;
    let began = Instant::now();
    let caller = async || {
        let mut times = Vec::new();
        while began.elapsed() < length {
            times.push(timed(work()).await);
        }
        times
    };
    let milliseconds = (0..callers).map(|_| caller()).collect::<FuturesUnordered<_>>().concat().await;
    Sample { per_second: milliseconds.len() as f64 / began.elapsed().as_secs_f64(), milliseconds }
}

/// In milliseconds.
pub async fn timed<T>(work: impl Future<Output = T>) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64() * 1000.0
}

/// The median over rounds of one caller's median time for each of `count` kinds of work, which take turns.
pub async fn medians(count: usize, length: Duration, work: impl AsyncFn(usize)) -> Vec<f64> {
    let mut rounds = vec![Vec::new(); count];
    for _ in 0..ROUNDS {
        for (kind, times) in rounds.iter_mut().enumerate() {
            times.push(median(&run(1, length, async || work(kind).await).await.milliseconds));
        }
    }
    rounds.iter().map(|times| median(times)).collect()
}

pub fn median(values: &[f64]) -> f64 {
    percentile(values, 0.5)
}

pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() as f64 * share).ceil() as usize - 1]
}

pub fn at_least(what: &str, ratio: f64, target: f64) {
    println!("- {what}: {ratio:.2} (target: at least {target}, {})", if ratio >= target { "met" } else { "MISSED" });
}

pub fn at_most(what: &str, ratio: f64, target: f64) {
    println!("- {what}: {ratio:.2} (target: at most {target}, {})", if ratio <= target { "met" } else { "MISSED" });
}
