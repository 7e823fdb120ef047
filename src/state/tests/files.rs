//! Checkpoints, anchors and queue files, through restarts and damage.

use super::*;

#[tokio::test]
async fn any_derived_file_may_be_lost() {
    let damages: [fn(&SimDisk, &std::path::Path); 3] = [
        SimDisk::delete,
        |disk, path| disk.edit(path, |bytes| bytes.fill(0)),
        |disk, path| disk.edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
    ];
    for suffix in [".slots", ".ckpt", ".idx", "marks"] {
        for damage in damages {
            let disk = SimDisk::default();
            let machine = start(&disk).await.unwrap();
            commit(&machine, 0, &[put_topic("T", 1)]).await;
            let sent: Vec<_> = (0..90).map(|n| format!("m{n}")).collect();
            for (n, body) in sent.iter().enumerate() {
                commit(&machine, 0, &[send("T", 0, &[body])]).await;
                if n % 25 == 0 {
                    machine.checkpoint().await.unwrap();
                }
            }
            machine.log().close().await;
            let before = machine.view().clone();
            assert!(!disk.find(suffix).is_empty(), "{suffix}");
            disk.find(suffix)
                .iter()
                .for_each(|path| damage(&disk, path));

            let machine = start(&disk).await.unwrap();
            assert_eq!(*machine.view(), before, "{suffix}");
            assert_eq!(bodies(&machine, "T").await, sent, "{suffix}");
        }
    }
}

/// openraft erases a log that is behind the state, so neither may ever be handed to it.
#[tokio::test]
async fn a_checkpoint_is_never_ahead_of_the_log() {
    let disk = SimDisk::default();
    let env = sim::env(&disk, &SimNet::default(), "");
    let options = LogOptions {
        flush: Flush::ON_REQUEST,
        ..LOG_OPTIONS
    };
    let dir = directory(&env, Identity::Single).unwrap();
    let machine = Machine::open(dir, options, env.fatal).await.unwrap();
    commit(
        &machine,
        0,
        &[
            put_topic("T", 1),
            send("T", 0, &["applied before it is synced"]),
        ],
    )
    .await;
    machine.checkpoint().await.unwrap();
    disk.cut_power(None);
    let machine = start(&disk).await.unwrap();
    assert_eq!(bodies(&machine, "T").await, ["applied before it is synced"]);

    // An old copy of the log, put back under a newer checkpoint.
    stop(machine, &disk).await;
    let files = [disk.find(".log").remove(0), disk.find("marks").remove(0)];
    let old = files
        .each_ref()
        .map(|path| disk.edit(path, |bytes| bytes.clone()));
    let machine = start(&disk).await.unwrap();
    commit(&machine, 0, &[send("T", 0, &["later"])]).await;
    machine.checkpoint().await.unwrap();
    stop(machine, &disk).await;
    disk.find(".idx").iter().for_each(|path| disk.delete(path));
    for (path, old) in files.iter().zip(&old) {
        disk.edit(path, |bytes| bytes.clone_from(old));
    }
    let error = start(&disk).await.err().unwrap().to_string();
    assert!(error.contains("nothing was cut"), "{error}");
    assert_eq!(disk.edit(&files[0], |bytes| bytes.clone()), old[0]);
}

#[tokio::test]
async fn a_queue_that_is_damaged_in_the_middle_is_rebuilt_while_running() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    commit(
        &machine,
        0,
        &[put_topic("T", 1), send("T", 0, &["a", "b", "c"])],
    )
    .await;
    machine.checkpoint().await.unwrap();
    disk.edit(&disk.find(".slots")[0], |bytes| bytes[48..72].fill(0));
    let error = read(&machine, "T", 0, "b").await.unwrap_err().to_string();
    assert!(error.contains("offset 1 fails its checksum"), "{error}");
    tokio::spawn(machine.clone().rebuild_damaged_queues());
    let found = eventually("the queue is rebuilt", async || {
        read(&machine, "T", 0, "b").await.ok()
    })
    .await;
    assert_eq!(found, [(1, "b".into())]);

    commit(&machine, 0, &[send("T", 0, &["d"])]).await;
    machine.write_slots().await.unwrap();
    machine
        .dir()
        .disk
        .remove(&machine.dir().path("queue"))
        .unwrap();
    machine.checkpoint().await.unwrap();
    let found = eventually("the queue is rebuilt", async || {
        read(&machine, "T", 0, "d").await.ok()
    })
    .await;
    assert_eq!(found, [(3, "d".into())]);
}

#[tokio::test]
async fn a_trim_keeps_the_offsets_of_what_remains_across_a_restart() {
    let disk = SimDisk::default();
    let machine = start(&disk).await.unwrap();
    let big = "x".repeat(3000);
    commit(&machine, 0, &[put_topic("T", 1), send("T", 0, &[&big])]).await;
    commit(
        &machine,
        9,
        &[
            send("T", 0, &[&big]),
            Operation::Anchor { millis: 0 }.into(),
        ],
    )
    .await;
    assert_eq!(machine.view().state.anchors[0].millis, 9);
    commit(
        &machine,
        0,
        &[send("T", 0, &["kept"]), Operation::Trim { index: 7 }.into()],
    )
    .await;
    machine.follow_trim().await.unwrap();
    assert_eq!(bodies(&machine, "T").await.len(), 3);
    commit(&machine, 0, &[Operation::Trim { index: 1 }.into()]).await;
    machine.follow_trim().await.unwrap();
    let before = stop(machine, &disk).await;

    let machine = start(&disk).await.unwrap();
    assert_eq!(*machine.view(), before);
    assert_eq!(
        read(&machine, "T", 0, "*").await.unwrap(),
        [(2, "kept".into())]
    );
    assert_eq!(machine.log().start().next_index(), 2);
}

#[tokio::test]
async fn what_a_start_finds_after_a_kill_survives_a_power_cut() {
    let disk = SimDisk::default();
    let kill_at = |point: &'static str| disk.set_tripwire(move |reached| reached == point);
    let restart = async || {
        kill_at("");
        start(&disk).await.unwrap()
    };
    let machine = restart().await;
    commit(&machine, 0, &[put_topic("T", 1), send("T", 0, &["a"])]).await;
    machine.checkpoint().await.unwrap();
    commit(&machine, 0, &[send("T", 0, &["b"])]).await;
    kill_at("sync state/");
    machine.anchor_here().await.unwrap_err();
    let found = stop(restart().await, &disk).await;
    let machine = restart().await;
    assert_eq!(*machine.view(), found);

    let vote = crate::store::log::Vote {
        term: 2,
        voted_for: 1,
        committed: false,
    };
    kill_at("sync s/");
    machine.log().save_vote(vote).await.unwrap_err();
    let machine = restart().await;
    assert_eq!(machine.log().vote(), Some(vote));
    stop(machine, &disk).await;
    assert_eq!(restart().await.log().vote(), Some(vote));
}
