//! Sinks whose `file_name` has fields with many values.

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::*;

#[test]
fn each_of_more_than_ten_thousand_partitions_gets_one_file() {
    let site = Site::new();
    let rows: String = (0..20_020).map(|n| format!("{n},p{}\n", n % 10_010)).collect();
    site.put("in/a.csv", format!("id,p\n{rows}"));
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = '{.p}-{seq}.{ext}'"]);
    site.once();
    assert_eq!((site.files("out").len(), site.ids().len()), (10_010, 20_020));
}

#[test]
fn parquet_partitions_that_wait_on_disk_get_one_row_group_and_all_columns() {
    let site = Site::new();
    let rows = (0..2000).map(|n| format!("{{\"id\":{n},\"p\":{},\"text\":\"{}\"}}\n", n % 200, "x".repeat(18_000)));
    site.put("in/a.jsonl", rows.collect::<String>() + "{\"id\":2000,\"p\":0,\"late\":1}\n");
    site.job(&[FROM_FOLDER, TO_FOLDER, "format = 'parquet'\nfile_name = '{.p}-{seq}.{ext}'"]);
    site.once();
    let mut rows = 0;
    for file in site.files("out") {
        let reader = SerializedFileReader::new(std::fs::File::open(file).unwrap()).unwrap();
        let [group] = reader.metadata().row_groups() else { panic!("not one row group") };
        assert_eq!(group.num_columns(), 4);
        rows += group.num_rows();
    }
    assert_eq!((site.files("out").len(), rows), (200, 2001));
}
