//! Whole groups in one process, on simulated disks and a simulated network.

mod group;
mod safety;
mod storage_suite;
