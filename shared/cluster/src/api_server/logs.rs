//! Reading a pod's log, through which the pod reports to berth.

use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use berth_core::activity::PodLog;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, TryStreamExt};
use jiff::Timestamp;
use kube::api::LogParams;
use tokio::time::timeout;

use super::ApiServer;
use super::transport::failure;
use crate::{ClusterError, Object, ObjectKind, labels, pod_log};

/// A log comes from the pod's kubelet, which may hang.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_LOG_LINES: i64 = 2000;
const MOST_LOG_BYTES: i64 = 1 << 20;
/// By then the pod's probe has usually passed.
const LOGIN_TIMEOUT: Duration = Duration::from_millis(700);
/// What `start.sh` prints once a login has worked.
const LOGIN_LINE: &str = "berth-ready";

impl ApiServer {
    pub(super) async fn read_reports(
        &self,
        pod: &Object,
        since: Timestamp,
    ) -> Result<PodLog, ClusterError> {
        let end_of_log = LogParams {
            // kube would round it, perhaps up.
            since_time: Timestamp::from_second(since.as_second()).ok(),
            timestamps: true,
            tail_lines: Some(MOST_LOG_LINES),
            ..LogParams::default()
        };
        let read = async {
            let mut stream = pin!(self.shell_log(pod, end_of_log).await?);
            let mut log = Vec::new();
            stream
                .read_to_end(&mut log)
                .await
                .map_err(ClusterError::unavailable)?;
            Ok(pod_log::parse(&String::from_utf8_lossy(&log)))
        };
        timeout(LOG_TIMEOUT, read)
            .await
            .map_err(ClusterError::unavailable)?
    }

    pub(super) async fn follow_until_login(&self, pod: &Object) -> Result<bool, ClusterError> {
        let follow = LogParams {
            follow: true,
            ..LogParams::default()
        };
        let read = async {
            let lines = self.shell_log(pod, follow).await?.lines();
            lines
                .try_any(|line| ready(line == LOGIN_LINE))
                .await
                .map_err(ClusterError::unavailable)
        };
        timeout(LOGIN_TIMEOUT, read)
            .await
            .map_err(ClusterError::unavailable)?
    }

    async fn shell_log(
        &self,
        pod: &Object,
        selection: LogParams,
    ) -> Result<impl AsyncBufRead + use<>, ClusterError> {
        let params = LogParams {
            container: Some(labels::SHELL.to_owned()),
            limit_bytes: Some(MOST_LOG_BYTES),
            ..selection
        };
        let call = self.collection(ObjectKind::Pod).logs(&pod.name, &params);
        let request = call.map_err(ClusterError::unavailable)?;
        self.client.request_stream(request).await.map_err(failure)
    }
}
