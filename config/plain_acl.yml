# Accounts for aclEnable=true and aclFile=config/plain_acl.yml; see docs/access.md.
# The file is read again when it changes. Let only the server's user read it.
#
# It is refused until each account has a secretKey: make one with `openssl rand -hex 16`.

accounts:
  - accessKey: operator
    secretKey: ""
    # Without topicPerms or groupPerms, an admin may use every topic and group.
    admin: true

  - accessKey: orders-service
    secretKey: ""
    # For the names that are not listed. Each permission is PUB, SUB, PUB|SUB or DENY.
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - orders=PUB|SUB
      - payments=SUB
      - "%DLQ%order-workers=SUB"
    # SUB lets the account consume as the group, and covers the group's retry topic.
    groupPerms:
      - order-workers=SUB
