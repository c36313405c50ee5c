//! Running independent calls a few at a time.

use std::vec;

use futures::FutureExt;
use futures::stream::{self, Buffered, Collect, Iter, StreamExt};

const AT_ONCE: usize = 16;

/// Returns the results in order.
pub(crate) fn concurrently<F: Future>(
    calls: impl IntoIterator<Item = F>,
) -> Collect<Buffered<Iter<vec::IntoIter<F>>>, Vec<F::Output>> {
    // Collected first: with a closure inside it, the compiler cannot prove that the future is
    // `Send`.
    stream::iter(Vec::from_iter(calls))
        .buffered(AT_ONCE)
        .collect()
}

/// Makes every call, even if one fails, and returns the first error.
pub(crate) fn try_concurrently<T, E, F>(
    calls: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, E>>
where
    F: Future<Output = Result<T, E>>,
{
    concurrently(calls).map(|results| results.into_iter().collect())
}
