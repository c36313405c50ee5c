//! Running independent calls a few at a time.

use futures::FutureExt;
use futures::stream::{self, StreamExt};

const AT_ONCE: usize = 16;

/// Returns the results in order. A call that hangs takes one place, and holds up no other.
pub(crate) fn concurrently<F: Future, I: IntoIterator<Item = F>>(
    calls: I,
) -> impl Future<Output = Vec<F::Output>> + use<F, I> {
    // Collected first: with the caller's closure inside it, the compiler cannot prove that the
    // future is `Send`.
    let numbered: Vec<_> = calls
        .into_iter()
        .enumerate()
        .map(|(number, call)| with_number(number, call))
        .collect();
    stream::iter(numbered)
        .buffer_unordered(AT_ONCE)
        .collect()
        .map(in_order)
}

/// Makes every call, even if one fails, and returns the first error.
pub(crate) fn try_concurrently<T, E, F>(
    calls: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, E>>
where
    F: Future<Output = Result<T, E>>,
{
    concurrently(Vec::from_iter(calls)).map(|results| results.into_iter().collect())
}

async fn with_number<F: Future>(number: usize, call: F) -> (usize, F::Output) {
    (number, call.await)
}

fn in_order<T>(mut numbered: Vec<(usize, T)>) -> Vec<T> {
    numbered.sort_by_key(|(number, _)| *number);
    numbered.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    #[tokio::test(start_paused = true)]
    async fn slow_calls_far_apart_overlap_and_the_results_keep_their_order() {
        let began = Instant::now();
        let calls = (0..100).map(|number| async move {
            sleep(Duration::from_secs(if number % 20 == 0 { 5 } else { 0 })).await;
            number
        });
        assert_eq!(super::concurrently(calls).await, Vec::from_iter(0..100));
        assert_eq!(began.elapsed().as_secs(), 5);
    }
}
