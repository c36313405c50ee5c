use super::*;

const TWO_RANKS: Expected = Expected {
    ranks: 2,
    floor: None,
};

const GOOD: &str = "\
#  Rank  0 Group  0 Pid     11 on      one device  0 [0x53] A GPU
#  Rank  1 Group  0 Pid     11 on      two device  0 [0x53] A GPU
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
        1024           256     float     sum      -1    60.00    0.02    0.02      0    60.00    0.02    0.02      0
  4294967296    1073741824     float     sum      -1    21474  200.01  200.01      0    21500  199.77  199.77      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 99.95
one:11:11 [0] NCCL INFO NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)
one:11:40 [0] NCCL INFO Using network Libfabric
two:11:11 [0] NCCL INFO NET/OFI Selected Provider is efa (found 32 nics)
two:11:41 [0] NCCL INFO Using network AWS Libfabric
";

fn codes(output: &str, expected: Expected) -> Vec<FaultCode> {
    judge(output, expected)
        .1
        .iter()
        .map(|fault| fault.code)
        .collect()
}

#[test]
fn a_run_passes_in_every_form_of_output() {
    let old = GOOD
        .replace("sum      -1", "sum")
        .replace("      0    ", "  2e-07    ");
    let tagged: String = GOOD
        .lines()
        .map(|line| format!("[1,0]<stdout>:{line}\n"))
        .collect();
    let broken = GOOD.replace(
        "-1    21474",
        "-1 one:11:50 [0] NCCL INFO Connected all trees\n    21474",
    );
    for output in [GOOD, &old, &tagged, &broken, &GOOD.replace('\n', "\r\n")] {
        let (rows, faults) = judge(output, TWO_RANKS);
        assert!(faults.is_empty(), "{faults:?} in {output}");
        assert_eq!((rows.len(), at_largest_size(&rows)), (2, Some(200.01)));
    }
}

#[test]
fn each_flaw_fails_the_run_whatever_its_bandwidth() {
    for (good, bad, code) in [
        ("AWS Libfabric", "Socket", FaultCode::SocketFallback),
        ("AWS Libfabric", "IB", FaultCode::NotOnEfa),
        ("Provider is efa", "Provider is tcp", FaultCode::NotOnEfa),
        (
            "two:11:41 [0] NCCL INFO Using",
            "one:11:41 [0] NCCL INFO Using",
            FaultCode::NotOnEfa,
        ),
        ("Rank  1", "Rank  0", FaultCode::WrongRankCount),
        ("199.77      0", "199.77      7", FaultCode::WrongValues),
        ("0 OK", "3 FAILED", FaultCode::WrongValues),
        ("# Out of bounds values : 0 OK", "", FaultCode::Incomplete),
    ] {
        assert_eq!(codes(&GOOD.replace(good, bad), TWO_RANKS), [code], "{bad}");
    }
    assert_eq!(
        codes("", TWO_RANKS),
        [FaultCode::NotOnEfa, FaultCode::Incomplete]
    );
}

#[test]
fn the_floor_is_for_the_largest_size_and_not_the_footers_average() {
    let with_floor = |floor| {
        codes(
            GOOD,
            Expected {
                floor: Some(floor),
                ..TWO_RANKS
            },
        )
    };
    assert_eq!(
        (with_floor(150.0), with_floor(201.0)),
        (vec![], vec![FaultCode::TooSlow])
    );
}
