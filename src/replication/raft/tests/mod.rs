//! Whole groups in one process, on simulated disks and a simulated network.

mod damaged_start;
mod expired;
mod group;
mod healing;
mod safety;
mod seeded_runtime;
mod simulation;
mod storage_suite;

pub use seeded_runtime::SeededRuntime;
