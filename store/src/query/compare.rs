//! Two versions side by side. Each user is set against themselves, so that neither a heavy user nor a
//! difference in who got which version can pass for an effect.

use serde::Deserialize;
use tracekeep_protocol::query::{CompareQuery, Comparison, Measure};

use super::fields::START;
use super::{Warehouse, rows};
use crate::error::{Error, Result, require};

/// Over a turn `t` and its feedback `f`. A null is left out.
const MEASURES: [(&str, &str); 9] = [
    ("success", "f.success"),
    ("answered", "t.outcome IN ('ok', 'tool_call')"),
    ("steps", "t.steps"),
    ("tokens", "t.tokens"),
    ("cost_usd", "t.cost"),
    ("latency_ms", "t.latency_ms"),
    ("thumbs_up", "f.thumbs_up > 0"),
    ("thumbs_down", "f.thumbs_down > 0"),
    ("handed_over", "f.handed_over"),
];
const FEWEST_FOR_A_MARGIN: u64 = 5;

#[derive(Deserialize)]
struct Counts {
    users: u64,
    shared: [u64; 2],
    all: [u64; 2],
}

#[derive(Deserialize)]
struct Means {
    name: String,
    means: [f64; 2],
    samples: u64,
    standard_error: Option<f64>,
}

impl Warehouse<'_> {
    pub(crate) async fn compare(self, asked: CompareQuery) -> Result<Comparison> {
        let CompareQuery { filter, field, versions, all_turns } = asked;
        require(versions[0].to_lowercase() != versions[1].to_lowercase(), || {
            Error::invalid("name two different versions")
        })?;
        let mut selection = self.select(&filter).await?;
        let (key, [first, second]) = (selection.key(&field)?, versions.each_ref().map(|it| selection.parameter(it)));
        let turns = format!(
            "SELECT s.trace_id AS trace_id, indexOf([lowerUTF8({first}), lowerUTF8({second})], lowerUTF8(argMinIf({key}, s.start_time, {key} != ''))) AS side,
                    argMinIf(s.user_key, s.start_time, s.user_key != '') AS user, argMaxIf(s.outcome, {START} + s.duration_us, s.generates) AS outcome,
                    countIf(s.is_llm_call OR s.is_tool_call) AS steps, sum(ifNull(s.input_tokens, 0) + ifNull(s.output_tokens, 0)) AS tokens,
                    sum(ifNull(s.cost_nanos, 0)) / 1e9 AS cost, (max({START} + s.duration_us) - min({START})) / 1000 AS latency_ms
             FROM {} GROUP BY s.trace_id HAVING side > 0 AND max(s.generates) AND {}",
            selection.spans(),
            selection.of_traces()
        );
        let counts = format!(
            "SELECT countIf(has_both) AS users, [sumIf(a, has_both), sumIf(b, has_both)] AS shared, [sum(a), sum(b)] AS all
             FROM (SELECT countIf(side = 1) AS a, countIf(side = 2) AS b, a > 0 AND b > 0 AND user != '' AS has_both FROM ({turns}) GROUP BY user)"
        );
        let (mut counts, mut means) = tokio::try_join!(
            rows::<Counts>(selection.query(&counts)),
            rows::<Means>(selection.query(&means(&turns, all_turns)))
        )?;
        let Counts { users, shared, all } = counts.pop().unwrap_or(Counts { users: 0, shared: [0; 2], all: [0; 2] });
        if let Some((absent, _)) = versions.iter().zip(all).find(|(_, turns)| *turns == 0) {
            return Err(Error::NotFound(format!("no matching turn has the {field} {absent:?}")));
        }
        require(all_turns || users > 0, || {
            Error::invalid("no user had turns of both versions; ask for all turns to compare them anyway")
        })?;
        let place = |name: &str| MEASURES.iter().position(|(known, _)| *known == name).unwrap_or(MEASURES.len());
        means.sort_by_cached_key(|it| (place(&it.name), it.name.clone()));
        let turns = if all_turns { all } else { shared };
        let (turns_left_out, measures) =
            ([0, 1].map(|at| all[at] - turns[at]), means.into_iter().map(measure).collect());
        Ok(Comparison { users, turns, turns_left_out, measures })
    }
}

fn means(turns: &str, all_turns: bool) -> String {
    let fixed = MEASURES.map(|(name, sql)| format!("('{name}', toNullable(toFloat64({sql})))")).join(", ");
    let values = format!(
        "SELECT t.user AS user, t.side AS side, measure.1 AS name, assumeNotNull(measure.2) AS value
         FROM ({turns}) AS t LEFT JOIN trace_feedback AS f ON f.turn_id = t.trace_id
         ARRAY JOIN arrayConcat([{fixed}], arrayMap(key -> (concat('score.', trimRight(key, '@')), toNullable(f.judged[key])), mapKeys(f.judged))) AS measure
         WHERE measure.2 IS NOT NULL"
    );
    if all_turns {
        format!(
            "SELECT name, [avgIf(value, side = 1), avgIf(value, side = 2)] AS means, least(countIf(side = 1), countIf(side = 2)) AS samples,
                    sqrt(varSampIf(value, side = 1) / countIf(side = 1) + varSampIf(value, side = 2) / countIf(side = 2)) AS standard_error
             FROM ({values}) GROUP BY name HAVING samples > 0"
        )
    } else {
        format!(
            "SELECT name, [avg(a), avg(b)] AS means, count() AS samples, sqrt(varSamp(b - a) / samples) AS standard_error
             FROM (SELECT name, avgIf(value, side = 1) AS a, avgIf(value, side = 2) AS b FROM ({values}) WHERE user != '' GROUP BY user, name)
             WHERE isFinite(a) AND isFinite(b) GROUP BY name"
        )
    }
}

fn measure(Means { name, means, samples, standard_error }: Means) -> Measure {
    // Student's 97.5th percentile, to within 1% from four degrees of freedom.
    let freedom = samples as f64 - 1.0;
    let spread = 1.96 + 2.372 / freedom + 2.823 / freedom.powi(2) + 2.556 / freedom.powi(3);
    Measure {
        name,
        means,
        margin: standard_error.filter(|_| samples >= FEWEST_FOR_A_MARGIN).map(|error| error * spread),
    }
}
