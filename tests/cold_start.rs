//! A pod that has booted from a file is known by that file's hash, whatever its loaders have written since.

use testbed::{storefront::*, *};

#[tokio::test]
async fn a_correct_cold_start_is_current_without_a_download() {
    let (stack, _worker) = Stack::running("--sweep 200ms").await;
    let with_fonts = |title: &str| with_setting(storefront(title), "font", fonts());
    let (site, found) = stack.deployed_site("acme", &with_fonts("Promoção 🎉"), 1).await;
    let check = async || stack.cli(&format!("check {} --strict", site.target())).await.exits(0).says("current");
    found[0].until_swept(2).await;
    check().await;
    assert_eq!((found[0].inspections().1, found[0].uploads()), (0, 0));

    stack.delivered(stack.publish_blocks(&site, &with_fonts("two")).await).await;
    // The operator writes the file in its own way.
    let cold = site.pod_with(PodSpec::booting(&format!("{:#}", with_fonts("two")))).await;
    let stale = site.pod_with(PodSpec::booting(&with_fonts("Promoção 🎉").to_string())).await;

    stale.until_has(&with_fonts("two").to_string()).await;
    cold.until_swept(2).await;
    check().await;
    assert_eq!((cold.inspections().1, cold.uploads()), (0, 0));
}
