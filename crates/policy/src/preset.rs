//! The built-in sets of high-risk calls, which `presets.yaml` defines.

use std::collections::HashMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::route::{Risk, Route, RouteMatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Preset {
    Payments,
    Permissions,
    Writes,
    Messages,
}

impl Preset {
    pub(crate) fn routes(self) -> &'static [Route] {
        static ROUTES: LazyLock<HashMap<Preset, Vec<Route>>> = LazyLock::new(Preset::load);
        &ROUTES[&self]
    }

    fn load() -> HashMap<Self, Vec<Route>> {
        let presets: HashMap<Self, Vec<RouteMatch>> =
            serde_saphyr::from_str(include_str!("../presets.yaml"))
                .expect("the presets are tested");

        let mut routes = HashMap::new();
        for (preset, matchers) in presets {
            let own = matchers.into_iter().map(|matcher| preset.route(matcher));
            routes.insert(preset, own.collect());
        }
        routes
    }

    fn route(self, matcher: RouteMatch) -> Route {
        let name = format!("preset:{self:?}").to_lowercase();
        Route {
            name,
            matcher,
            action: None,
            gateway: None,
            risk: Some(Risk::High),
            content: None,
            sampling: None,
            retention: None,
        }
    }
}
