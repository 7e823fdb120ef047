//! Whole groups in one process, on simulated disks and a simulated network.

mod group;
mod healing;
mod safety;
mod storage_suite;
