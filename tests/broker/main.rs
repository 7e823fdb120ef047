//! Brokers as processes, driven over sockets and examined on disk.
//!
//! What does not depend on replication is tested on a single node. In a group an election may
//! come at any moment, so those tests retry, and never count on who leads.

#[path = "../common/mod.rs"]
pub mod common;
mod support;

mod access;
mod admin;
mod bad_frames;
mod bad_requests;
mod batches;
mod bench;
mod classic;
mod cli;
mod cold_data;
mod commands;
mod consumers;
mod deduplication;
mod delays;
mod deployment;
mod embedded;
mod failover;
mod filters;
mod flushing;
mod followers;
mod grpc;
mod http;
mod light_queues;
mod limits;
mod locks;
mod lookups;
mod membership;
mod offsets;
mod overload;
mod peer_tls;
mod popping;
mod promotion;
mod pulling;
mod remote_settings;
mod repair;
mod replies;
mod reset;
mod retention;
mod retries;
mod routes;
mod secrets;
mod segments;
mod sending;
mod stats;
mod stopping;
mod store;
mod stored_format;
mod tls;
mod topics;
mod transactions;
mod users;
mod variables;
