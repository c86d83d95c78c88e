package wire

// BackupPath takes the request of a backup, and answers with its stream.
const BackupPath = "/v1/backup"
