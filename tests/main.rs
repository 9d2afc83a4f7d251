//! Behaviour, through the real binary on real NATS and a real kube-apiserver.

mod delivery;
mod events;
mod incidents;
mod testbed;
