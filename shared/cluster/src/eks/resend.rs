//! Retries a request once if it got no response.
//!
//! A connection can die while Lambda has the process frozen, and the next request is the first to
//! notice. kube retries only on a status code. Every request that berth makes is safe to repeat,
//! since a crash can repeat it too.

use std::future::poll_fn;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::Request;
use kube::client::Body;
use tower::Service;

/// Wraps a service that can be cloned, such as a buffer.
#[derive(Clone)]
pub struct Resend<S>(pub S);

impl<S> Service<Request<Body>> for Resend<S>
where
    S: Service<Request<Body>, Response: Send, Error: Send, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    /// Each request waits for its own clone of the service.
    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut service = self.0.clone();
        let (head, body) = request.into_parts();
        let copy = body
            .try_clone()
            .map(|body| Request::from_parts(head.clone(), body));
        Box::pin(async move {
            let response = send(&mut service, Request::from_parts(head, body)).await;
            match copy {
                Some(copy) if response.is_err() => send(&mut service, copy).await,
                _ => response,
            }
        })
    }
}

async fn send<S: Service<Request<Body>>>(
    service: &mut S,
    request: Request<Body>,
) -> Result<S::Response, S::Error> {
    poll_fn(|context| service.poll_ready(context)).await?;
    service.call(request).await
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use aws_credential_types::Credentials;
    use aws_credential_types::provider::SharedCredentialsProvider;

    use crate::eks::{self, EksCluster};

    /// The response to a GET from a server that hangs up on this many requests, and answers the
    /// next.
    async fn reply_after(hang_ups: usize) -> Option<String> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate().take(hang_ups + 1) {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .find(String::is_empty);
                if number == hang_ups {
                    write!(&stream, "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
                }
            }
        });
        let cluster = EksCluster {
            name: "gpus".into(),
            region: "us-east-2".into(),
            endpoint,
            certificate_authority: "".into(),
        };
        let credentials =
            SharedCredentialsProvider::new(Credentials::new("id", "secret", None, None, "test"));
        let request = http::Request::get("/healthz").body(Vec::new()).unwrap();
        eks::client(cluster, credentials)
            .unwrap()
            .request_text(request)
            .await
            .ok()
    }

    #[tokio::test]
    async fn a_request_whose_connection_dies_is_sent_once_more() {
        assert_eq!(reply_after(1).await.as_deref(), Some("ok"));
        assert_eq!(reply_after(2).await, None);
    }
}
