//! Several sites under a stream of numbered publishes, and the guarantees that must hold for them afterwards.

use std::time::Duration;

use parking_lot::Mutex;

use super::{Pod, PodSpec, Site, Stack, content, eventually};

pub struct Shop {
    pub site: Site,
    pub pods: Vec<Pod>,
}

pub struct Shops {
    pub shops: Vec<Shop>,
    /// (shop, content number, sequence)
    published: Mutex<Vec<(usize, u64, u64)>>,
    next: Mutex<u64>,
}

impl Shops {
    pub async fn open(stack: &Stack, sites: usize, pods: usize, spec: impl Fn() -> PodSpec) -> Self {
        let mut shops = Vec::new();
        for index in 0..sites {
            let site = stack.site(&format!("shop{index}")).await;
            shops.push(Shop { pods: site.pods(pods, &spec).await, site });
        }
        Self { shops, published: Mutex::default(), next: 0.into() }
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.shops.iter().flat_map(|shop| &shop.pods)
    }

    pub fn published(&self) -> usize {
        self.published.lock().len()
    }

    pub async fn publish(&self, stack: &Stack, shop: usize) -> u64 {
        let n = {
            let mut next = self.next.lock();
            *next += 1;
            *next
        };
        let sequence = stack.publish(&self.shops[shop].site, n).await;
        self.published.lock().push((shop, n, sequence));
        sequence
    }

    /// One publish to each site.
    pub async fn round(&self, stack: &Stack) {
        for shop in 0..self.shops.len() {
            self.publish(stack, shop).await;
        }
    }

    /// Publishes a round every `pause`, from before `fault` begins until it is over.
    pub async fn during<T>(&self, stack: &Stack, pause: Duration, fault: impl Future<Output = T>) -> T {
        let over = Mutex::new(false);
        let load = async {
            while !*over.lock() {
                self.round(stack).await;
                tokio::time::sleep(pause).await;
            }
        };
        let fault = async {
            let outcome = fault.await;
            *over.lock() = true;
            outcome
        };
        tokio::join!(load, fault).1
    }

    /// Waits until this many more publishes have been stored.
    pub async fn more(&self, publishes: usize) {
        let wanted = self.published() + publishes;
        eventually("more is published", async || self.published() >= wanted).await;
    }

    /// Leaves what was published so far out of later checks.
    pub fn forget(&self) {
        self.published.lock().clear();
    }

    /// Each site that has had a publish, with the number of its newest content.
    fn newest(&self) -> Vec<(&Shop, u64)> {
        let published = self.published.lock();
        let newest = |index: usize| published.iter().rfind(|(shop, ..)| *shop == index).map(|(_, n, _)| *n);
        self.shops.iter().enumerate().filter_map(|(index, shop)| Some((shop, newest(index)?))).collect()
    }

    /// Waits for pods that have restarted or gone stale, which the workers may not have noticed yet.
    pub async fn converge(&self) {
        for (shop, newest) in self.newest() {
            for pod in &shop.pods {
                eventually(&format!("{} has content {newest}", pod.name), async || pod.has(&content(newest))).await;
            }
        }
    }

    /// Checks what each pod has in memory, and that the condition says so.
    pub async fn serve_the_newest(&self) {
        for (Shop { site, pods }, newest) in self.newest() {
            assert!(
                site.is_true_for(&content(newest)).await,
                "{} after {newest}: {}",
                site.name,
                site.condition().await
            );
            for pod in pods {
                assert!(pod.has(&content(newest)), "{} ends on {:?}, not {newest}", pod.name, pod.history().last());
            }
        }
    }

    /// `abandoned` is how many requests to a pod may have arrived late, because their worker was frozen.
    pub async fn verify(&self, stack: &Stack, abandoned: usize) {
        stack.at_rest().await;
        let published = self.published.lock().clone();
        stack.accounts_for(published.iter().map(|(.., sequence)| *sequence)).await;
        self.serve_the_newest().await;
        for pod in self.newest().into_iter().flat_map(|(shop, _)| &shop.pods) {
            let received = pod.received();
            let backwards: Vec<&[u64]> = received.windows(2).filter(|pair| pair[0] > pair[1]).collect();
            assert!(backwards.len() <= abandoned, "{} was sent older content after newer: {backwards:?}", pod.name);
        }
    }
}
