version: 0.1
http:
  # As in hub.sh.
  addr: 10.77.0.1:80
storage:
  filesystem:
    rootdirectory: registry
  # All labs share the blobs.
  maintenance:
    readonly: {enabled: true}
    uploadpurging: {enabled: false}
