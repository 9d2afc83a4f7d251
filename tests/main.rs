//! Behaviour, through the real binary on real NATS and a real kube-apiserver.

mod client;
mod connecting;
mod dead_letters;
mod delivery;
mod deploying;
mod deploys;
mod doctor;
mod events;
mod expiry;
mod faults;
mod following;
mod helm;
mod incidents;
mod kubernetes;
mod nats_limits;
mod package;
mod pool;
mod preflight;
mod publishing;
mod replicas;
mod restores;
mod routing;
mod status;
mod staying_live;
mod traces;
