//! A shop whose editors make a mistake in every round. Whatever strikes its canary, no pod may be left with that.

use serde_json::{Value, json};
use testbed::{storefront::*, *};

pub struct Mistakes {
    site: Site,
    pods: Vec<Pod>,
    made: usize,
    /// The sequence of the mistake that has not been judged yet.
    open: Option<u64>,
}

impl Mistakes {
    pub async fn open(stack: &Stack) -> Self {
        let (site, pods) = stack.deployed_site("mistakes", &shop(), 2).await;
        Self { site, pods, made: 0, open: None }
    }

    /// Each mistake changes the site app, so that the default guard tries it on a pod.
    pub async fn publish(&mut self, stack: &Stack) {
        let edited = with_setting(shop(), "edit", self.made.into());
        let blocks = match self.made % 3 {
            0 => with_typo(edited),
            1 => with_setting(edited, "routes", json!([])),
            _ => with_section(edited, "pages-0", lazy(shelf(products("")))),
        };
        self.made += 1;
        self.open = Some(stack.publish_blocks(&self.site, &blocks).await);
    }

    pub async fn are_stopped(&mut self, stack: &Stack) {
        if let Some(sequence) = self.open.take() {
            stack.dead(sequence, "CanaryFailed").await;
        }
        for pod in &self.pods {
            pod.until_has(&shop().to_string()).await;
            pod.log(pod::Log::keep_last);
        }
    }

    pub fn is_about(&self, result: &Value) -> bool {
        result["decofile"] == self.site.name
    }
}

fn shop() -> Value {
    storefront("one")
}
