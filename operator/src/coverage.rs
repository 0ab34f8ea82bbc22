//! Surveys the workloads every few seconds, and publishes their coverage in metrics, to the store and as PolicyReports.

pub(crate) mod ended_pods;
mod intervals;
mod policy_reports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tracekeep_protocol::coverage::{ClusterReport, CoverageInterval};

use self::ended_pods::EndedPodQueue;
use self::intervals::IntervalTracker;
use self::policy_reports::PolicyReports;
use crate::clock::now;
use crate::config::OperatorConfig;
use crate::index::Index;
use crate::leader::Leadership;
use crate::metrics::{ApiTask, OperatorMetrics};
use crate::store_api::StoreApi;

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// About a minute of surveys can wait while a report to the store hangs.
const MAX_QUEUED_SURVEYS: usize = 32;

type Survey = Vec<CoverageInterval>;

pub(crate) struct CoveragePublisher {
    pub(crate) client: kube::Client,
    pub(crate) config: Arc<OperatorConfig>,
    pub(crate) index: Arc<Index>,
    pub(crate) ended_pods: Arc<EndedPodQueue>,
    pub(crate) store: StoreApi,
    pub(crate) leadership: Leadership,
    pub(crate) metrics: Arc<OperatorMetrics>,
}

impl CoveragePublisher {
    pub(crate) async fn run(self) -> Result<()> {
        self.index.synced().await;
        let (sender, surveys) = watch::channel(Survey::new());
        let (queue, queued) = mpsc::channel(MAX_QUEUED_SURVEYS);
        // The three run side by side, so that a store which is down holds up nothing else.
        tokio::join!(
            self.survey(sender, queue),
            self.report_to_store(queued),
            self.write_policy_reports(surveys)
        );
        Ok(())
    }

    /// Every replica surveys, so that a new leader already knows which sidecars lag.
    async fn survey(&self, surveys: watch::Sender<Survey>, queue: mpsc::Sender<(Survey, i64)>) {
        let exempt = self.config.exempt_namespaces();
        loop {
            tokio::time::sleep(SURVEY_INTERVAL).await;
            let survey = self
                .index
                .survey(&self.config.sidecar.image, &exempt, now());
            let published = if self.leadership.is_leader() {
                &survey[..]
            } else {
                &[]
            };
            self.metrics.set_workloads(published);
            if queue.try_send((survey.clone(), now())).is_err() {
                tracing::debug!("a survey is left out of the store's record");
            }
            surveys.send_replace(survey);
        }
    }

    /// Each survey counts at its own time, so that a store which hangs stretches no interval.
    async fn report_to_store(&self, mut queued: mpsc::Receiver<(Survey, i64)>) {
        let mut tracker = IntervalTracker::default();
        let mut has_sent_installation = false;
        let mut surveys = Vec::new();
        while queued.recv_many(&mut surveys, MAX_QUEUED_SURVEYS).await > 0 {
            for (survey, at) in surveys.drain(..) {
                if self.leadership.is_leader() {
                    tracker.advance(survey, at);
                } else {
                    tracker.end_all(at);
                }
            }

            // Every replica reports the ended pods, so that none is lost with a leader.
            let mut report = ClusterReport {
                intervals: tracker.unsent(),
                ended_pods: self.ended_pods.take(),
                ..ClusterReport::default()
            };
            if report == ClusterReport::default() {
                continue;
            }
            if !has_sent_installation && !report.intervals.is_empty() {
                report.installed_at = self.index.installed_at();
            }

            if self.store.send_report(&report).await.is_ok() {
                tracker.mark_sent();
                has_sent_installation |= report.installed_at.is_some();
            } else {
                self.ended_pods.requeue(report.ended_pods);
            }
        }
    }

    async fn write_policy_reports(&self, mut surveys: watch::Receiver<Survey>) {
        let mut apis = PolicyReports::of_each_api();
        while surveys.changed().await.is_ok() {
            if !self.leadership.is_leader() {
                // The leader may rewrite them, so what this replica wrote no longer says what is there.
                apis = PolicyReports::of_each_api();
                continue;
            }

            let survey = surveys.borrow_and_update().clone();
            for reports in &mut apis {
                if let Err(error) = reports.update(&self.client, &survey).await {
                    self.metrics.record_api_error(ApiTask::PolicyReport, &error);
                }
            }
        }
    }
}
