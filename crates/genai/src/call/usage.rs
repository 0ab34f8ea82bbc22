//! Works out what a call used, and what that cost.

use tracekeep_model::Attributes;

use super::CallRecord;
use crate::Usage;
use crate::billing::{BillingEvidence, UsageSource};
use crate::{BillingBasis, Cost, NegotiatedRates, PricingContext, Termination};

#[derive(Clone, Debug, Default)]
pub struct CallUsage {
    pub usage: Usage,
    /// This is `None` for an unpriced model.
    pub cost: Option<Cost>,
}

impl CallUsage {
    pub fn describe(&self, attributes: &mut Attributes) {
        self.usage.describe(attributes);
        if let Some(cost) = &self.cost {
            cost.describe(attributes);
        }
    }
}

impl CallRecord<'_> {
    /// Returns `None` unless a model worked on the call. A call that the server refused, or that
    /// never reached it, used nothing.
    pub fn usage(&self, negotiated_rates: NegotiatedRates<'_>) -> Option<CallUsage> {
        let uses_model = self.meta.operation.uses_model();
        // The reply to a job reports what was spent before, or what would be.
        let is_metered = uses_model || (self.meta.model.is_some() && !self.meta.is_unmetered);
        let was_refused = matches!(self.termination, Termination::Denied(_))
            && !self.termination.has_whole_response();
        if !is_metered || was_refused {
            return None;
        }

        let mut usage = self.reply.usage.clone();
        if uses_model && self.has_model_run() && usage.rerank_searches.is_none() {
            usage.estimate_missing_counts(self.meta.bytes, self.reply.output_bytes);
            if !self.termination.has_whole_response() || self.is_incomplete_stream() {
                usage.estimate_output(self.reply.output_bytes);
            }
        }
        if usage.input.is_none() && usage.output.is_none() && usage.rerank_searches.is_none() {
            return None;
        }
        Some(CallUsage {
            cost: self.cost(&usage, negotiated_rates),
            usage,
        })
    }

    fn has_model_run(&self) -> bool {
        let was_accepted = match self.status {
            Some(status) => status.is_success(),
            None => self.termination == Termination::Aborted,
        };
        let failed_before_output = self.reply.error.is_some() && self.reply.output_bytes == 0;
        was_accepted && !failed_before_output && !self.is_pending()
    }

    fn cost(&self, usage: &Usage, negotiated_rates: NegotiatedRates<'_>) -> Option<Cost> {
        let pricing = PricingContext {
            provider: self.head.provider(),
            host: &self.head.host,
            path: &self.head.path,
            service_tier: self.reply.service_tier.as_deref(),
            at: self.started,
            negotiated_rates,
        };
        let models = self.reply.model.iter().chain(&self.meta.model);
        let mut models: Vec<_> = models.map(String::as_str).collect();
        // Bedrock's price depends on the region in the requested id, which the reply's id lacks.
        if self.format.default_provider == Some("aws.bedrock") {
            models.reverse();
        }
        pricing.cost(&models, usage)
    }

    pub fn billing_basis(&self, usage: Option<&CallUsage>) -> BillingBasis {
        let source = |usage: &CallUsage| {
            if usage.usage.estimated {
                UsageSource::Estimate
            } else {
                UsageSource::Provider
            }
        };
        let evidence = BillingEvidence {
            status: self.status,
            was_cut_off: self.termination == Termination::Aborted
                || self.termination == Termination::CLOSED,
            has_streamed_output: self.meta.stream && self.reply.output_bytes > 0,
            has_provider_error: self.reply.error.is_some(),
            is_readable: self.reply.unreadable.is_none(),
            usage: usage.map(source),
        };
        evidence.basis()
    }
}
