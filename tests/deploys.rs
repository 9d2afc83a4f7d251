//! Publishes that meet a deploy: which commit an event is of, and whether its Decofile still stands for it.

use testbed::*;

#[tokio::test]
async fn a_short_or_upper_case_sha_matches_and_a_branch_names_no_commit() {
    let (stack, _worker) = Stack::running("--decofile-wait 0s").await;
    let (pinned, branch) = (stack.site_at("pinned", "9f2c1ab4e0d7").await, stack.site_at("branch", "main").await);

    for (site, commit) in [(&pinned, "9f2c1ab"), (&pinned, "9F2C1AB4E0D7"), (&branch, "4be07d3")] {
        stack.delivered(stack.publish_at(site, commit, 1).await).await;
    }
    for (site, commit) in [(&pinned, "9f2c1a"), (&branch, "release")] {
        stack.dead(stack.publish_at(site, commit, 1).await, "CommitMismatch").await;
    }
}
